// The latest frame, bit by bit, with a word on each field.

import { byId, element, fill, setText, show } from "./dom.js";
import { ask } from "./selection.js";
import { count, counted } from "./words.js";

const FIELDS = {
  version: "Which wire format this is.",
  kind: "How the payload is coded.",
  cites: "Which earlier state the controller decodes this frame against. Both ends hold it, so it is not sent.",
  check: "Catches damage on the way, and any difference between what the two ends hold.",
  handle: "The bandit's short number on the link, in place of its name.",
  "state age and flags": "How many rounds back the cited state is, and how the agents match that round's.",
  round: "The round's number, cut to its last bits. The controller works out the rest.",
  agents: "How many agents the round has. It is left out while it stays the same.",
  salt: "A random number that tells this run of the decision maker from an earlier one.",
  codebook: "A change to the list of clusters. It is paid for out of the budget.",
  indices: "The payload, which is what the budget pays for. The controller gets every agent's action from it.",
  padding: "Zeros, up to a whole byte.",
  tag: "Shows that the frame came from someone who has the link key.",
};
const OLDER_FIELD = "A part of the first release's header.";
// Past this size a frame is shown in hexadecimal, since each bit takes an element of the page.
const MOST_BYTES_AS_BITS = 1024;

let latest, opened = null;

function painted(field, tag, text, properties) {
  const help = `${field.name}: ${FIELDS[field.name] ?? OLDER_FIELD}`, explain = () => setText("field-help", help);
  const made = element(tag, text, { title: help, onmouseenter: explain, onfocus: explain, ...properties });
  made.classList.add("field");
  // The golden angle keeps neighbours' hues apart.
  made.style.setProperty("--hue", 137.5 * Object.keys(FIELDS).indexOf(field.name) + 265);
  return made;
}

function bits({ hex, fields, frame_bytes: size }) {
  const bytes = hex.match(/../g);
  if (bytes.length > MOST_BYTES_AS_BITS) return [bytes.join(" ")];
  const shown = bytes.map((byte, place) => {
    const digits = [...parseInt(byte, 16).toString(2).padStart(8, "0")];
    return element("span", digits.map((digit, bit) => painted(fields.findLast((each) => each.first_bit <= 8 * place + bit), "span", digit)));
  });
  return size > bytes.length ? [...shown, `and ${counted(size - bytes.length, "more byte")}`] : shown;
}

function draw() {
  const frame = opened ?? latest, { fields } = frame;
  setText("frame-title", `The frame of round ${count(frame.round)}: ${counted(frame.agents, "agent")} in ${counted(frame.frame_bytes, "byte")}`);
  setText("whole-frame", opened ? "Follow the latest" : "Open it whole");
  // The chips stay as they are from round to round, so that one can keep the focus.
  fill("fields", fields.map((field) => field.name), () => fields.map((field, place) =>
    painted(field, "li", [], { id: `field-${place}`, className: "chip", tabIndex: 0 })));
  fields.forEach(({ name, value, bits: size }, place) => {
    const isPlain = value !== null && typeof value !== "object" && name !== "padding";
    setText(`field-${place}`, `${name}${isPlain ? `: ${value}` : ""} (${counted(size, "bit")})`);
  });
  fill("frame", { hex: frame.hex, fields, frame_bytes: frame.frame_bytes }, bits);
}

export function resetFrame() {
  opened = null;
}

export function showFrame(bandit) {
  show("frame-card", (latest = bandit.latest));
  if (latest) draw();
}

byId("whole-frame").onclick = async () => {
  const whole = opened ? null : await ask(`rounds/${latest.round}`).catch(() => null);
  opened = whole && { ...whole, hex: whole.frame_hex };
  draw();
};
