// The one owner of the selected bandit and of its requests.
// A reply that comes after another bandit was selected is never seen by anyone.

import { call } from "./api.js";

let name = null, requests = new AbortController();
const newest = new Map();

export const selected = () => name;

// Returns whether that is another bandit than before.
export function select(wanted) {
  if (wanted === name) return false;
  requests.abort();
  [name, requests] = [wanted, new AbortController()];
  return true;
}

// A later call for the same `part` ends an earlier one too.
export async function ask(part, query = {}) {
  newest.get(part)?.abort();
  newest.set(part, new AbortController());
  const signal = AbortSignal.any([requests.signal, newest.get(part).signal]);
  const path = `v1/bandits/${encodeURIComponent(name)}/${part}?${new URLSearchParams(query)}`;
  return call(path, { signal }).finally(() => signal.throwIfAborted());
}

export const wasDropped = (error) => error.name === "AbortError";
