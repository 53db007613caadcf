// The simulated bandit's controls.

import { call } from "./api.js";
import { byId, setAlert, setText, show } from "./dom.js";
import { selected } from "./selection.js";
import { counted } from "./words.js";

const FIRST_BITS = 1;

let changed, isRunning = false, shownVersion;

async function act(work) {
  try {
    await work();
    changed();
  } catch (error) {
    setAlert("trouble", `The simulation could not be changed: ${error.message}`);
  }
}

const start = (bits) => act(async () => {
  location.hash = (await call(`v1/simulation?bits=${bits}`, { method: "PUT" })).name;
});

const showBudget = () => setText("budget-text", `${counted(byId("budget").valueAsNumber, "bit")} per agent`);

export function onSimulationChange(listener) {
  changed = listener;
}

export function showSimulation({ settings, version, sites, simulation_seconds: seconds }) {
  for (const id of ["simulation", "badge"]) show(id, settings.simulated);
  if (!settings.simulated) return;
  show("simulate", false);
  isRunning = seconds > 0;
  if (version !== shownVersion) [byId("budget").value, shownVersion] = [settings.bits_per_agent, version];
  showBudget();
  setText("pause", isRunning ? "Stop" : "Run");
  const stopped = sites.unsent_rounds ? "It stopped, because the controller is out of reach." : "It has stopped.";
  setText("simulation-state", isRunning ? `It stops by itself in ${counted(Math.ceil(seconds), "second")}.` : stopped);
}

byId("simulate").onclick = byId("simulate-first").onclick = () => start(FIRST_BITS);
byId("budget").oninput = showBudget;
byId("budget").onchange = () => start(byId("budget").value);
byId("pause").onclick = () => (isRunning ? act(() => call("v1/simulation", { method: "DELETE" })) : start(byId("budget").value));
byId("remove").onclick = () => act(async () => {
  await call(`v1/bandits/${selected()}`, { method: "DELETE" });
  location.hash = "";
});
