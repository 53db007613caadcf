// The commands from nothing to a first rewarded round.

import { apiKey } from "./api.js";
import { byId, element, fill, show } from "./dom.js";

const EXAMPLE = { name: "ads", actions: ["red", "green", "blue"], bits_per_agent: 1 };
const CONTEXTS = ["mobile", "desktop", "mobile", "tablet"];
const LOOPBACK = ["localhost", "127.0.0.1", "[::1]"];

const quoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

// The controller's loopback is not the visitor's, if the page came from another machine.
function reachable(address) {
  const url = new URL(address ?? "http://localhost:8001");
  if (LOOPBACK.includes(url.hostname) && !LOOPBACK.includes(location.hostname)) url.hostname = location.hostname;
  return url.href.replace(/\/$/, "");
}

function rewardsFor(latest) {
  if (!latest || (latest.agents === CONTEXTS.length && latest.first_id === null)) return { rewards: [1, 0, 0, 1] };
  return { ...(latest.first_id === null ? { agents: [0] } : { ids: [latest.first_id] }), rewards: [1] };
}

function stepsFor(service, bandit, controllerUrl) {
  const bandits = new URL("v1/bandits", location.href).href, name = bandit?.name ?? EXAMPLE.name;
  // The decision maker takes these calls too, for when the round is not at the known controller.
  const isElsewhere = bandit?.settings.delivery === "external" || (bandit?.latest?.controller ?? service.controller) !== service.controller;
  const round = `${isElsewhere ? bandits : `${controllerUrl}/v1/bandits`}/${name}/rounds/${bandit?.latest?.round ?? 1}`;
  const site = service.controller === "default" ? {} : { controller: service.controller };
  return [
    { title: "Make a bandit", url: bandits, body: { ...EXAMPLE, name }, isDone: Boolean(bandit) },
    { title: "Play a round", url: `${bandits}/${name}/rounds`, body: { contexts: CONTEXTS, ...site }, isDone: bandit?.rounds > 0 },
    { title: "Fetch its actions", url: round, atController: !isElsewhere },
    { title: "Give its rewards", url: `${round}/rewards`, body: rewardsFor(bandit?.latest), atController: !isElsewhere },
  ];
}

// The key is blurred on the screen, and whole when it is copied.
function command({ url, body, atController }, key) {
  const bearer = atController ? "${BITBANDIT_AGENT_KEY:-$KEY}" : "$KEY";
  const start = key ? ["KEY=", element("span", quoted(key), { className: "secret" }), `; curl -s -H "Authorization: Bearer ${bearer}"`] : ["curl -s"];
  const data = body ? ` \\\n  -H 'Content-Type: application/json' -d ${quoted(JSON.stringify(body))}` : "";
  return element("pre", [...start, ` ${quoted(url)}${data}`]);
}

// The clipboard's own API needs HTTPS or localhost. This works anywhere.
function copy(text, button) {
  getSelection().selectAllChildren(text);
  button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

export function showSteps(service, bandit) {
  const isWanted = !bandit || !(bandit.rewards_counted || bandit.settings.simulated);
  show("steps", isWanted);
  if (!isWanted) return;
  const address = byId("controller-url");
  address.defaultValue = reachable(service.controller_url);
  address.oninput = () => showSteps(service, bandit);
  const steps = stepsFor(service, bandit, address.value.replace(/\/$/, "")), key = service.needs_key ? apiKey() : "";
  fill("commands", [], () => steps.map((_, place) => element("li", [], { id: `step-${place}` })));
  steps.forEach((step, place) => fill(`step-${place}`, [step, key], () => {
    const text = command(step, key), button = element("button", "Copy", { onclick: () => copy(text, button) });
    return [element("div", [element("strong", step.title + (step.isDone ? " ✓" : "")), button]), text];
  }));
}
