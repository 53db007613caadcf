// The charts. No user's name goes to Plotly, which would read it as markup.

import { hasChanged, setText, show } from "./dom.js";
import { count, counted } from "./words.js";

const MOST_MARKERS = 20;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function draw(id, traces, xAxis, yAxis, shapes = []) {
  const axis = { zeroline: false, fixedrange: true, automargin: true, gridcolor: colour("line"), nticks: 6 };
  const layout = {
    margin: { l: 8, r: 12, t: 8, b: 8 },
    font: { family: "system-ui, sans-serif", size: 12, color: colour("text") },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    xaxis: { ...axis, ...xAxis },
    yaxis: { ...axis, ...yAxis },
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    hovermode: "x unified",
    shapes,
  };
  if (hasChanged(id, [traces, layout])) Plotly.react(id, traces, layout, { displayModeBar: false, responsive: true });
}

const titled = (text, more) => ({ title: { text, standoff: 6 }, ...more });

function trace(history, key, name, line) {
  const points = history.filter((point) => (point[key] ?? null) !== null);
  const mode = points.length > MOST_MARKERS ? "lines" : "lines+markers";
  return { name, x: points.map((p) => p.round), y: points.map((p) => p[key]), mode, line: { ...line, color: colour(line.color) } };
}

// Ticks fall on whole rounds only.
function roundsAxis(history) {
  const [first, last] = [history[0]?.round ?? 1, history.at(-1)?.round ?? 1], margin = Math.max(0.4, (last - first) / 40);
  return titled("round", { range: [first - margin, last + margin], ...(last - first < 6 && { dtick: 1 }), tickformat: ",d" });
}

function drawReward({ history, lift, changes }) {
  const traces = [trace(history, "reward", "all agents", { color: "blue" })];
  if (lift) {
    const level = history.map(({ round }) => ({ round, level: lift.holdout_mean }));
    traces.push({ ...trace(level, "level", "holdout", { color: "quiet", dash: "dash" }), mode: "lines" });
  }
  const line = { color: colour("red"), width: 1, dash: "dot" };
  const marks = changes.map(([round]) => ({ type: "line", x0: round, x1: round, yref: "paper", y0: 0, y1: 1, line }));
  const yAxis = titled("mean reward", traces[0].x.length ? {} : { range: [0, 1] });
  draw("reward-chart", traces, roundsAxis(history), yAxis, marks);
  const [round, contexts] = changes.at(-1) ?? [];
  setText("changes", round ? `A dotted line is where the learner noticed a change. The latest was in round ${count(round)}, when it started afresh on ${counted(contexts, "context")}.` : "");
}

function drawBytes({ history }) {
  const traces = [
    trace(history, "frame_bytes", "whole frame", { color: "quiet", width: 1.5 }),
    trace(history, "payload_bytes", "payload", { color: "blue" }),
    trace(history, "budget_bytes", "budget", { color: "red", dash: "dot", width: 1.5 }),
    trace(history, "raw_bytes", "raw actions", { color: "green", dash: "dash", width: 1.5 }),
  ];
  draw("bytes-chart", traces, roundsAxis(history), titled("bytes", history.length ? { rangemode: "tozero" } : { range: [0, 10] }));
}

function drawChanged({ history }) {
  const last = history.findLast((point) => (point.changed ?? null) !== null);
  show("fleet", last);
  if (!last) return;
  setText("changed", `${count(last.changed)} of ${counted(last.agents, "agent")} in round ${count(last.round)}.`);
  const traces = [trace(history, "changed", "agents", { color: "blue" })];
  draw("changed-chart", traces, roundsAxis(history), titled("agents", { range: [0, 1.05 * Math.max(5, ...traces[0].y)] }));
}

export function showCharts(bandit) {
  for (const chart of [drawReward, drawBytes, drawChanged]) chart(bandit);
}

export function drawPlan(curve, budget) {
  const error_y = { array: curve.map((p) => p.gain_high - p.gain), arrayminus: curve.map((p) => p.gain - p.gain_low), thickness: 1 };
  const traces = [
    { name: "expected", x: curve.map((p) => p.bits), y: curve.map((p) => p.reward), line: { color: colour("blue") }, error_y },
    { name: "this budget", x: [budget.bits], y: [budget.reward], mode: "markers", marker: { color: colour("red"), size: 11 } },
  ];
  draw("plan-chart", traces, titled("bits per agent"), titled("mean reward"));
}
