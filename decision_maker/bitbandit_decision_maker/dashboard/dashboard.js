// The page's loop: find which bandit is wanted, ask about it, and hand the answer to each panel.

import { apiKey, call, setApiKey } from "./api.js";
import { showCharts } from "./charts.js";
import { byId, element, fill, setAlert, setText, show } from "./dom.js";
import { showFigures } from "./figures.js";
import { resetFrame, showFrame } from "./frame.js";
import { resetLookup, showLookup } from "./lookup.js";
import { resetPlan, showPlan } from "./plan.js";
import { ask, select, selected, wasDropped } from "./selection.js";
import { onSimulationChange, showSimulation } from "./simulation.js";
import { showSteps } from "./steps.js";
import { clockTime } from "./words.js";

const SHORTEST_PAUSE_MS = 1500, LONGEST_PAUSE_MS = 15000;
// The page waits this many times as long as its last calls took, to leave the rounds alone.
const PAUSE_FACTOR = 100;
const HEARTBEAT_MS = 2000;
const VIEWS = ["unlock", "loading", "missing", "empty", "bandit"];

let timer, polls = 0;

function showView(view) {
  for (const id of VIEWS) show(id, id === view);
  show("simulate", view === "bandit" || view === "missing");
  if (view !== "empty" && view !== "bandit") show("steps", false);
}

function follow(name) {
  if (!select(name)) return;
  for (const reset of [resetLookup, resetPlan, resetFrame]) reset();
  setAlert("trouble", "");
  showView("loading");
}

// Returns how long the decision maker took, in milliseconds.
async function refresh() {
  const started = performance.now();
  const service = await call("v1/overview");
  const { bandits } = service;
  // The address names the bandit from here on, so that a new one cannot take its place.
  if (!location.hash && bandits.length) history.replaceState(null, "", `#${bandits[0]}`);
  follow(location.hash.slice(1));
  fill("choice", bandits, () => bandits.map((name) => element("option", name, { value: name })));
  show("choice", bandits.length);
  byId("choice").value = selected();
  if (!bandits.includes(selected())) {
    setText("missing-name", selected());
    showView(selected() ? "missing" : "empty");
    if (!selected()) showSteps(service, null);
    return 0;
  }
  const bandit = await ask("overview");
  const took = performance.now() - started;
  showView("bandit");
  showSteps(service, bandit);
  for (const panel of [showFigures, showSimulation, showCharts, showLookup, showPlan, showFrame]) panel(bandit);
  if (bandit.fault) throw Object.assign(new Error(`This bandit cannot play: ${bandit.fault}`), { status: 409 });
  return bandit.simulation_seconds ? 0 : took;
}

function troubleOf(error) {
  if (error.status === 401) {
    showView("unlock");
    show("choice", false);
    return apiKey() ? "That key was refused." : "";
  }
  // The heartbeat tells of silence, and the next poll of a bandit that has just been deleted.
  if (!error.status && !wasDropped(error)) console.error(error);
  return error.status && error.status !== 404 ? error.message : "";
}

async function poll() {
  const number = ++polls;
  let took = 0, trouble = "";
  clearTimeout(timer);
  try {
    if (!document.hidden) took = await refresh();
  } catch (error) {
    trouble = troubleOf(error);
  }
  if (number !== polls) return;
  setAlert("trouble", trouble);
  timer = setTimeout(poll, Math.min(LONGEST_PAUSE_MS, Math.max(SHORTEST_PAUSE_MS, PAUSE_FACTOR * took)));
}

// A poll may rightly take long, behind a large round. This call never does.
async function heartbeat(silentSince) {
  const sentAt = Date.now() / 1000;
  const answered = document.hidden || await call("healthz", { signal: AbortSignal.timeout(HEARTBEAT_MS) }).catch(() => false);
  const since = answered ? null : silentSince ?? sentAt;
  setAlert("silence", since ? `The decision maker has not answered since ${clockTime(since)}. What is shown may be out of date.` : "");
  setTimeout(heartbeat, HEARTBEAT_MS, since);
}

byId("choice").onchange = (event) => (location.hash = event.target.value);
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  setApiKey(byId("key").value.trim());
  poll();
};
window.onhashchange = () => {
  follow(location.hash.slice(1));
  poll();
};
document.onvisibilitychange = matchMedia("(prefers-color-scheme: dark)").onchange = poll;
onSimulationChange(poll);
poll();
heartbeat();
