// Polling the decision maker. Nothing here calls a controller, so the thin link carries none of it.

import { drawBytes, drawReward } from "./charts.js";
import * as panels from "./panels.js";
import { byId, element } from "./panels.js";

const SHORTEST_PAUSE_MS = 1500;
const LONGEST_PAUSE_MS = 15000;
// The page waits this many times as long as its last call took, to leave the rounds alone.
const PAUSE_FACTOR = 50;
// A plan takes seconds, so it is made once there is something to plan from, and then on request.
const REWARDS_FOR_A_PLAN = 20000;

let timer, current, plannedFor;

async function call(path) {
  // A header holds bytes, and the service reads its key as UTF-8.
  const key = String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem("key") ?? ""));
  const reply = await fetch(path, { headers: key ? { Authorization: `Bearer ${key}` } : {} });
  const body = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(body.detail), { status: reply.status });
  return body;
}

function showOnly(part) {
  for (const id of ["unlock", "empty", "bandit"]) byId(id).hidden = id !== part;
  byId("choice").hidden = byId("about").hidden = part !== "bandit";
}

function chosenOf(names) {
  const choice = byId("choice");
  if ([...choice.options].map((option) => option.value).join() !== names.join()) {
    choice.replaceChildren(...names.map((name) => element("option", name, { value: name })));
  }
  const wanted = location.hash.slice(1);
  return (choice.value = names.includes(wanted) ? wanted : names[0]);
}

async function plan() {
  const { bandit, frame } = current;
  const scheme = bandit.scheme === "trellis" ? "trellis" : "cluster";
  plannedFor = bandit.name;
  panels.showPlanNote("Working it out…");
  try {
    const agents = Math.min(frame?.agents ?? 1000, 1000);
    const result = await call(`v1/bandits/${bandit.name}/plan?scheme=${scheme}&agents=${agents}`);
    if (current.bandit.name === bandit.name) panels.showPlan(result, scheme, bandit.bits_per_agent);
  } catch (error) {
    panels.showPlanNote(error.message);
  }
}

// Returns how long the decision maker took, in milliseconds.
async function refresh() {
  const started = performance.now();
  const { bandits, link } = await call("v1/overview");
  if (!bandits.length) {
    panels.showCommands(Boolean(sessionStorage.getItem("key")));
    showOnly("empty");
    return 0;
  }
  const overview = await call(`v1/bandits/${chosenOf(bandits)}/overview`);
  const took = performance.now() - started;
  const { bandit, history } = overview;
  const unchanged = JSON.stringify(overview) === JSON.stringify(current);
  if (bandit.name !== current?.bandit.name) {
    plannedFor = undefined;
    panels.showPlanNote("Press Update to work it out from the rewards so far.");
  }
  current = overview;
  showOnly("bandit");
  panels.showLink(link, bandit.delivery === "external");
  if (unchanged) return took;
  panels.showFigures(overview);
  panels.showClusters(overview);
  panels.showFrame(overview.frame);
  drawReward(history, bandit.lift);
  drawBytes(history);
  if (plannedFor !== bandit.name && bandit.rewards_counted >= REWARDS_FOR_A_PLAN) plan();
  return took;
}

async function poll() {
  let took = 0, trouble = "";
  try {
    if (!document.hidden) took = await refresh();
  } catch (error) {
    if (error.status === 401) {
      showOnly("unlock");
      trouble = sessionStorage.getItem("key") ? "That key was refused." : "";
    } else {
      trouble = error.status ? error.message : "The decision maker does not answer. Trying again…";
    }
  }
  panels.setText("trouble", trouble);
  byId("trouble").hidden = !trouble;
  clearTimeout(timer);
  timer = setTimeout(poll, Math.min(LONGEST_PAUSE_MS, Math.max(SHORTEST_PAUSE_MS, PAUSE_FACTOR * took)));
}

byId("choice").onchange = (event) => (location.hash = event.target.value);
byId("replan").onclick = plan;
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", byId("key").value.trim());
  poll();
};
window.onhashchange = document.onvisibilitychange = poll;
poll();
