// Finding a context or an agent, and showing what it was served beside what the learner believes.

import { bar, byId, element, fill, named, tableRow } from "./dom.js";
import { ask, wasDropped } from "./selection.js";
import { brief, count, counted, percent } from "./words.js";

const TYPING_PAUSE_MS = 200;
const Z_95 = 1.96;
const TITLES = ["Action", "Served lately", "Mean reward, 95%", "Count"];

let matches = [], chosen = null, shownAt = null, timer;

const say = (parts) => fill("found", parts.map((part) => part.textContent ?? part), () => parts);

function fail(error) {
  if (!wasDropped(error)) say(["The look-up failed. Try again."]);
}

function story({ rounds, served, last, actions }) {
  const subject = [chosen.kind === "id" ? "The agent " : "The context ", element("strong", named(chosen.name))];
  if (!served) return [...subject, " was in none of the latest rounds that reached a controller."];
  const span = rounds.length > 1 ? `rounds ${count(rounds.at(-1))} to ${count(rounds[0])}` : `round ${count(rounds[0])}`;
  const most = actions.reduce((a, b) => (b.served > a.served ? b : a)), best = actions.find((row) => !row.barred);
  const got = last
    ? [" got ", named(last.action), ` in round ${count(rounds[0])}, in the context `, named(last.context), `. The table covers ${span}. `]
    : [` had ${counted(served, "agent")} in ${span}, and ${percent(most.served / served)} got `, named(most.action), ". "];
  if (actions.every((row) => row.retired || (row.count === 0 && row.mean === best.mean))) return [...subject, ...got, "The learner has no rewards to go by yet."];
  const why = best.served === served ? "That is what it gets."
    : "Other actions are served to explore, in a holdout, when that one is excluded, or because the budget cannot name it for every agent.";
  return [...subject, ...got, "The learner now rates ", named(best.action), ` highest. ${why}`];
}

function beliefs({ actions, served, action_count: total }) {
  const rows = actions.map((row) => tableRow([
    [named(row.action), row.barred ? " (barred)" : row.retired ? " (retired)" : ""],
    served ? [`${percent(row.served / served)} (${count(row.served)})`, bar(row.served, served)] : "–",
    row.retired ? "–" : `${brief(row.mean)} ± ${brief(Z_95 * row.deviation, 2)}`,
    (row.count ?? null) === null ? "–" : count(row.count),
  ]));
  const more = total > rows.length ? [tableRow([`and ${count(total - rows.length)} more`])] : [];
  return rows.length ? [tableRow(TITLES, "th"), ...rows, ...more] : [];
}

function showMatches() {
  fill("matches", [matches, chosen], () => matches.map((match) => {
    const button = element("button", [match.kind === "id" ? "id " : "", named(match.name)], { onclick: () => choose(match) });
    button.setAttribute("aria-pressed", match.name === chosen?.name && match.kind === chosen.kind);
    return button;
  }));
}

function choose(match) {
  chosen = match;
  showMatches();
  if (!match) return fill("beliefs", null, () => []);
  ask("lookup", { kind: match.kind, text: match.name }).then((found) => {
    if (chosen !== match) return;
    say(story(found));
    fill("beliefs", found, beliefs);
  }).catch(fail);
}

function search() {
  const text = byId("search").value;
  ask("search", { text }).then((found) => {
    matches = found;
    if (!found.length) say([text ? "No context or id holds that text." : "No agent has been seen yet."]);
    choose(found[0] ?? null);
  }).catch(fail);
}

export function resetLookup() {
  [matches, shownAt, byId("search").value] = [[], null, ""];
  choose(null);
  say([]);
}

export function showLookup({ version, rounds, rewards_counted: rewards, waiting_rounds: waiting, sites }) {
  const now = [version, rounds, rewards, waiting, sites.unsent_rounds].join();
  if (now !== shownAt) chosen ? choose(chosen) : search();
  shownAt = now;
}

byId("search").oninput = () => {
  clearTimeout(timer);
  timer = setTimeout(search, TYPING_PAUSE_MS);
};
