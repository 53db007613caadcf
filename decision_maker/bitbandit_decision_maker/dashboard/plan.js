// What more bits would earn, as advice. A plan takes seconds, so it is not made at every poll.

import { drawPlan } from "./charts.js";
import { byId, setText, show } from "./dom.js";
import { ask, wasDropped } from "./selection.js";
import { brief, count, counted, percent } from "./words.js";

// A plan that could not tell is made again once there are this many times the rewards.
const GROWTH = 4;
// A larger round codes little better, and takes longer to plan.
const MOST_AGENTS = 1000;

let bandit, planned = null, redraw = null;

function say(advice, assumes = "") {
  setText("plan-note", advice);
  setText("plan-assumes", assumes);
  show("plan-chart", false);
  redraw = null;
}

function rewardAt(curve, bits) {
  const place = curve.findIndex((point) => point.bits >= bits);
  if (place < 0) return curve.at(-1).reward;
  const [low, high] = curve.slice(place - 1);
  return low.reward + ((high.reward - low.reward) * (bits - low.bits)) / (high.bits - low.bits);
}

function present(plan, scheme, bits) {
  if (plan.verdict !== "gain") return say(plan.advice);
  const { budgets, enough_bits: enough } = plan.schemes[scheme];
  const curve = [{ bits: 0, reward: plan.reward_with_no_bits, gain: 0, gain_low: 0, gain_high: 0 }, ...budgets];
  const [now, most] = [rewardAt(curve, bits), rewardAt(curve, enough)];
  const advice = bits < enough
    ? `Raise the budget to ${counted(enough, "bit")} if you can: the mean reward would go from about ${brief(now)} to ${brief(most)}.`
    : `This budget is enough. There is no gain past ${counted(enough, "bit")} per agent.`;
  const contexts = plan.stay ? `agents that keep their context ${percent(plan.stay)} of the time` : "fresh contexts in every round";
  say(advice, `It rests on ${count(plan.rewards)} rewards. It assumes that learning is over, the ${scheme} scheme, rounds of ${count(plan.agents)}, and ${contexts}.`);
  show("plan-chart", true);
  (redraw = () => drawPlan(curve, { bits, reward: now }))();
}

async function makePlan() {
  const { settings, version, latest, rewards_counted: rewards, mean_reward: mean } = bandit;
  const scheme = settings.scheme === "trellis" ? "trellis" : "cluster";
  const own = (planned = { version, rewards: mean === null ? 0 : rewards, isAnswer: true });
  if (mean === null) {
    own.isAnswer = false;
    return say("There is nothing to plan from until a round has its rewards.");
  }
  say("Working it out…");
  try {
    const plan = await ask("plan", { scheme, agents: Math.min(bandit.usual_agents, MOST_AGENTS), stay: Math.min(1, latest?.stay ?? 0) });
    if (planned !== own) return;
    own.isAnswer = plan.verdict !== "too-thin";
    present(plan, scheme, settings.bits_per_agent);
  } catch (error) {
    if (wasDropped(error) || planned !== own) return;
    own.isAnswer = false;
    say(error.status === 422 ? "This bandit's rewards are not enough for a plan yet." : "The plan could not be made. Press Update to try again.");
  }
}

export function resetPlan() {
  planned = null;
  say("");
}

export function showPlan(newest) {
  bandit = newest;
  const hasGrown = planned && !planned.isAnswer && bandit.mean_reward !== null && bandit.rewards_counted > GROWTH * planned.rewards;
  if (planned?.version !== bandit.version || hasGrown) makePlan();
  else redraw?.();
}

byId("replan").onclick = makePlan;
