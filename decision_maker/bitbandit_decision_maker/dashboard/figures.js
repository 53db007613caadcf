// The headline figures, the bytes in both directions, the sites, and what was served.

import { bar, byId, element, fill, named, setText, show, tableRow } from "./dom.js";
import { brief, clockTime, count, counted, percent, signed } from "./words.js";

function showReward({ mean_reward: mean, rewards_counted: rewards, waiting_rounds: waiting, lift, settings }) {
  setText("rewards", counted(rewards, "reward"));
  setText("mean", mean !== null ? brief(mean) : waiting ? "waiting" : "–");
  setText("mean-note", waiting ? "A round counts once its wait is over." : "");
  show("lift-box", settings.holdout || lift);
  setText("lift", lift ? signed(lift.lift) : "–");
  setText("interval", lift ? `95%: ${brief(lift.low)} to ${brief(lift.high)}` : "");
}

function showWaiting({ waiting_rounds: forRewards, sites: { unsent_rounds: unsent }, settings }) {
  const wait = counted(settings.reward_wait_seconds, "second");
  setText("waiting", count(forRewards + unsent));
  setText("waiting-for", [
    unsent && `${count(unsent)} to be sent to a controller`,
    forRewards && `${count(forRewards)} for missing rewards, for up to ${wait}`,
  ].filter(Boolean).join("; "));
}

function siteState({ fault, down_since: since, unsent_rounds: unsent }) {
  const waiting = unsent ? `${counted(unsent, "round")} of this bandit to send.` : "Nothing of this bandit waits.";
  if (!fault) return unsent ? `Up, with ${waiting}` : "Up.";
  // The system's own words for a failed connection say no more than this.
  const cause = fault.replace(/:? ?\[Errno.*|\.$/s, "");
  return `Its controller has been out of reach${since ? ` since ${clockTime(since)}` : ""}${cause && `: ${cause}`}. ${waiting}`;
}

function showSites({ sites, settings }) {
  const isCarried = settings.delivery === "external", isDown = !isCarried && sites.down > 0;
  const first = sites.shown.find((site) => site.fault);
  setText("link", isCarried ? "external" : !isDown ? "up" : sites.count > 1 ? `${count(sites.down)} down` : "down");
  byId("link").classList.toggle("down", isDown);
  let detail = sites.count > 1 ? `of ${counted(sites.count, "site")}` : "";
  if (isDown && sites.count === 1) detail = `The controller is out of reach, since ${clockTime(first.down_since)}`;
  setText("link-detail", isCarried ? "You carry the messages." : detail);
  fill("sites", [sites, isCarried], () => [
    ...sites.shown.map((site) => element("li", [
      element("strong", `${site.name}: `, { className: site.fault && !isCarried ? "down" : "" }),
      isCarried ? "You carry its messages." : siteState(site),
    ])),
    ...(sites.count > sites.shown.length ? [element("li", `and ${count(sites.count - sites.shown.length)} more`)] : []),
  ]);
}

function directions({ wire, backBits }) {
  if (!wire.agents) return [element("p", "No round has been played yet.", { className: "quiet" })];
  const each = (bytes) => `${((8 * bytes) / wire.agents).toFixed(2)} bits per agent`;
  const note = (text) => element("p", text, { className: "quiet" });
  const [out, back] = [wire.to_controller.total, wire.from_controller.total];
  return [
    element("p", [element("strong", "To controllers: "), `${counted(out, "byte")}, or ${each(out)}.`]),
    bar(wire.payload_bytes, wire.budget_bytes),
    note(`Payloads took ${count(wire.payload_bytes)} of a budget of ${counted(wire.budget_bytes, "byte")}. The rest is headers, set-ups, ids, tags and repeats.`),
    element("p", [element("strong", "Back: "), `${counted(back, "byte")}, or ${each(back)}.`]),
    ...(backBits ? [bar(8 * wire.from_controller.reports, backBits * wire.agents)] : []),
    note(backBits
      ? `Reports took ${each(wire.from_controller.reports)} with their headers. The budget, which leaves headers out, is ${brief(backBits)}.`
      : "Rewards are sent exactly, with no budget."),
  ];
}

function served({ served: actions, agents }) {
  const rest = agents - actions.reduce((sum, [, times]) => sum + times, 0);
  const row = (label, times) => tableRow([label, bar(times, agents), `${percent(times / agents)} (${count(times)})`]);
  return [...actions.map(([name, times]) => row(named(name), times)), ...(rest ? [row(element("em", "others"), rest)] : [])];
}

export function showFigures(bandit) {
  const { settings, wire, latest } = bandit;
  setText("name", bandit.name);
  setText("about", `${counted(bandit.actions, "action")}, ${counted(settings.bits_per_agent, "bit")} per agent, the ${settings.scheme} scheme and the ${settings.learner} learner`);
  setText("rounds", count(bandit.rounds));
  setText("bits", wire.agents ? wire.all_in_bits_per_agent.toFixed(2) : "–");
  const [raw, json] = [wire.as_raw_actions, wire.as_json].map((each) => each.bits_per_agent.toFixed(1));
  setText("rivals", wire.agents ? `With the same headers, raw actions would take ${raw}, and JSON ${json}.` : "");
  for (const part of [showReward, showWaiting, showSites]) part(bandit);
  fill("directions", { wire, backBits: settings.reward_bits_per_agent }, directions);
  show("latest", latest);
  if (latest) fill("served", { served: latest.served, agents: latest.agents }, served);
}
