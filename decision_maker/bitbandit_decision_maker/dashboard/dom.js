// Writing to the page. Text goes in only as text nodes, so users' names stay text.
// Nothing is rewritten unless it has changed, so a poll leaves selections and focus alone.

const drawnFrom = new Map();

export const byId = (id) => document.getElementById(id);

export function show(id, isShown) {
  byId(id).hidden = !isShown;
}

export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

export function setAlert(id, text) {
  setText(id, text);
  show(id, text);
}

export function element(tag, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[children].flat());
  return made;
}

// A user's name. One that is written from right to left must not reorder the words around it.
export const named = (text) => element("bdi", text);

export const tableRow = (cells, tag = "td") => element("tr", cells.map((cell) => element(tag, cell)));

export const bar = (value, max) => element("meter", [], { max, value });

export function hasChanged(id, data) {
  const signature = JSON.stringify(data);
  return drawnFrom.get(id) !== signature && Boolean(drawnFrom.set(id, signature));
}

export function fill(id, data, build) {
  if (hasChanged(id, data)) byId(id).replaceChildren(...build(data));
}
