// Calls to the decision maker. Nothing here calls a controller, so the link carries none of it.

export const apiKey = () => sessionStorage.getItem("key") ?? "";

export const setApiKey = (key) => sessionStorage.setItem("key", key);

// A refusal has a `status`. An error without one means that no answer came.
export async function call(path, options = {}) {
  // A header holds bytes, and the service reads its key as UTF-8.
  const key = String.fromCharCode(...new TextEncoder().encode(apiKey().replace(/\p{Cc}/gu, "?")));
  const reply = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (reply.ok) return reply.status === 204 ? null : reply.json();
  const problem = await reply.json().catch(() => ({ detail: `the answer was ${reply.status}` }));
  throw Object.assign(new Error(problem.detail), { status: reply.status });
}
