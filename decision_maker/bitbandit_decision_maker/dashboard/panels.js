// Filling in the page. Text goes in only through textContent, so names stay text.

import { drawPlan } from "./charts.js";

const FIELD_COLOURS = {
  version: "#e3e6ea", kind: "#f6d5e8", cites: "#e0d7f5", "cites set-up": "#e0d7f5", round: "#cfeee2", "set-up version": "#f5f0bf",
  "state age": "#f5f0bf", handle: "#f9d9c6", agents: "#d3f0f5", codebook: "#fbd587", indices: "#b9dcf3",
  check: "#f5f0bf", padding: "#f1f1f1", tag: "#d9e8b8",
};

export const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const brief = (number) => String(Number(number.toPrecision(3)));
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const signed = (number) => (number > 0 ? "+" : "") + brief(number);

export function setText(id, text) {
  byId(id).textContent = text;
}

export function element(tag, children, properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[children].flat());
  return made;
}

export function showCommands(withKey) {
  const curl = `curl${withKey ? ' -H "Authorization: Bearer $KEY"' : ""} -H 'Content-Type: application/json'`;
  const url = new URL("v1/bandits", location.href);
  setText("commands", [
    `${curl} ${url} \\\n  -d '{"name": "ads", "actions": ["red", "green", "blue"], "bits_per_agent": 1}'`,
    `${curl} ${url}/ads/rounds \\\n  -d '{"contexts": ["mobile", "desktop", "mobile", "tablet"]}'`,
  ].join("\n\n"));
}

export function showFigures({ bandit, wire, codebook }) {
  const sizes = `${counted(bandit.actions.length, "action")}, ${counted(codebook.known_contexts, "context")}`;
  setText("about", `${bandit.scheme}, ${bandit.learner} learner, ${counted(bandit.bits_per_agent, "bit")} per agent; ${sizes}`);
  setText("rounds", count(bandit.rounds));
  setText("mean", bandit.rewards_counted ? brief(bandit.reward_sum / bandit.rewards_counted) : "–");
  setText("bits", wire.agents ? wire.all_in_bits_per_agent.toFixed(2) : "–");
  const [raw, json] = [wire.as_raw_actions, wire.as_json].map((each) => each.bits_per_agent.toFixed(1));
  setText("rivals", wire.agents ? `raw actions ${raw}, JSON ${json}` : "");
  setText("waiting", count(bandit.waiting_rounds));
  byId("lift-box").hidden = !bandit.holdout && !bandit.lift;
  setText("lift", bandit.lift ? signed(bandit.lift.lift) : "–");
  setText("interval", bandit.lift ? `95%: ${brief(bandit.lift.low)} to ${brief(bandit.lift.high)}` : "");
}

export function showLink({ peers, refused }, external) {
  const states = Object.entries(peers);
  const down = !external && states.some(([, peer]) => peer.fault);
  setText("link", external ? "external" : down ? "down" : "up");
  byId("link").classList.toggle("down", down);
  const notes = states.map(([name, peer]) => `${states.length > 1 ? `${name}: ` : ""}${count(peer.queued)} queued${peer.fault ? `, ${peer.fault}` : ""}`);
  if (refused.length) notes.push(`${refused.length} set aside`);
  setText("link-detail", external ? "the caller carries the frames" : notes.join("; "));
}

function names(texts, total) {
  const chips = texts.map((text) => element("span", text, { className: "name", title: text }));
  return total > texts.length ? [...chips, ` and ${count(total - texts.length)} more`] : chips;
}

export function showClusters({ bandit, codebook }) {
  const { clusters, known_contexts: known, placed_contexts: placed } = codebook;
  const used = clusters.filter((cluster) => cluster.size || !known);
  const notes = {
    trellis: "The trellis has no clusters. Its code draws actions in these shares, and the search picks among them.",
    perfect: "This scheme sends every action in full.",
  };
  setText("clusters-title", bandit.scheme === "trellis" ? "The shared marginal" : "Which contexts share a cluster");
  const spare = clusters.length > used.length ? `, ${clusters.length - used.length} of them best for no context` : "";
  const partial = placed < known ? ` The first ${count(placed)} contexts are shown.` : "";
  setText("clusters-note", notes[bandit.scheme] ?? `${counted(clusters.length, "cluster")}${spare}.${partial}`);
  const rows = used.map(({ plays, action_count: actions, contexts, size }) => {
    const shares = plays.map(([name, share]) => (share < 1 ? `${name} · ${(100 * share).toFixed(share < 0.01 ? 1 : 0)}%` : name));
    return element("tr", [element("td", names(shares, actions)), element("td", names(contexts, size))]);
  });
  const head = element("tr", [element("th", "Plays"), element("th", "Contexts")]);
  byId("clusters").replaceChildren(...(rows.length ? [head, ...rows] : []));
}

export function showFrame(frame) {
  const fields = frame?.fields ?? [];
  const bytes = frame?.hex.match(/../g) ?? [];
  const painted = (made, field) => Object.assign(made, { style: `background: ${FIELD_COLOURS[field.name]}` });
  const about = frame && `round ${count(frame.round)}, ${counted(frame.agents, "agent")} in ${counted(frame.bytes, "byte")}`;
  setText("frame-title", frame ? `The latest frame: ${about}` : "No frame yet");
  byId("fields").replaceChildren(...fields.map((field) => {
    const value = field.value === null || field.name === "padding" ? "" : ` = ${field.value}`;
    return painted(element("li", `${field.name}${value} (${counted(field.bits, "bit")})`), field);
  }));
  const shown = bytes.map((hex, place) => {
    const digits = [...parseInt(hex, 16).toString(2).padStart(8, "0")];
    return element("span", digits.map((digit, bit) => {
      const field = fields.findLast((each) => each.first_bit <= 8 * place + bit);
      return painted(element("span", digit, { title: field.name }), field);
    }));
  });
  if (frame && frame.bytes > bytes.length) shown.push(`and ${counted(frame.bytes - bytes.length, "more byte")}`);
  byId("frame").replaceChildren(...shown);
}

export function showPlanNote(text) {
  setText("plan-note", text);
  byId("plan-chart").hidden = true;
}

export function showPlan(plan, scheme, bits) {
  if (plan.verdict === "too-thin") return showPlanNote("The data is too thin to say yet.");
  const { budgets, enough_bits: enough } = plan.schemes[scheme];
  const curve = [{ bits: 0, reward: plan.reward_with_no_bits, gain_margin: 0 }, ...budgets];
  const rewardAt = (wanted) => {
    const place = curve.findIndex((point) => point.bits >= wanted);
    if (place < 0) return curve.at(-1).reward;
    const [low, high] = curve.slice(place - 1);
    return low.reward + ((high.reward - low.reward) * (wanted - low.bits)) / (high.bits - low.bits);
  };
  const gain = bits < enough ? `One more bit would earn ${signed(rewardAt(bits + 1) - rewardAt(bits))} per agent. ` : "";
  setText("plan-note", `${gain}With ${scheme}, ${count(Math.round(plan.rewards))} rewards show no gain past ${counted(enough, "bit")}.`);
  byId("plan-chart").hidden = false;
  drawPlan(curve, { bits, reward: rewardAt(bits) });
}
