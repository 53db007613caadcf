// The three charts. No user's name goes to Plotly, which would read it as markup.

const BLUE = "#0072B2", GREEN = "#009E73", ORANGE = "#E69F00", RED = "#D55E00", GREY = "#8a94a3";

function draw(id, traces, xTitle, yAxis) {
  const layout = {
    margin: { l: 52, r: 8, t: 8, b: 38 },
    font: { family: "system-ui, sans-serif", size: 12, color: "#1c2430" },
    xaxis: { title: { text: xTitle }, zeroline: false, fixedrange: true },
    yaxis: { zeroline: false, fixedrange: true, ...yAxis },
    legend: { orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal", itemwidth: 30 },
    hovermode: "x unified",
  };
  Plotly.react(id, traces, layout, { displayModeBar: false, responsive: true });
}

export function drawReward(history, lift) {
  const points = history.filter((point) => point.reward !== null);
  const x = points.map((point) => point.round);
  const mode = x.length > 20 ? "lines" : "lines+markers";
  const traces = [{ name: "all agents", x, y: points.map((p) => p.reward), mode, line: { color: BLUE } }];
  if (lift && x.length) {
    const line = { color: GREY, dash: "dash" };
    const y = [lift.holdout_mean, lift.holdout_mean];
    traces.push({ name: "holdout's mean", x: [x[0], x.at(-1)], y, mode: "lines", line });
  }
  draw("reward-chart", traces, "round", { title: { text: "mean reward" } });
}

export function drawBytes(history) {
  const points = history.filter((point) => point.bytes);
  const trace = (name, key) => ({
    name, x: points.map((p) => p.round), y: points.map((p) => p.bytes[key]), mode: points.length > 1 ? "lines" : "markers",
  });
  const layer = (name, color) => ({ ...trace(name, name), stackgroup: "frame", line: { color, width: 0.5 } });
  const level = (name, key, color, dash) => ({ ...trace(name, key), line: { color, dash, width: 1.5 } });
  const traces = [
    layer("header", GREY), layer("indices", BLUE), layer("codebook", ORANGE),
    level("budget", "budget", "#1c2430", "dot"), level("raw", "raw", GREEN, "dash"), level("JSON", "json", RED, "dash"),
  ];
  // JSON is many times the rest, so only a logarithmic axis shows them all.
  draw("bytes-chart", traces, "round", { title: { text: "bytes, log scale" }, type: "log", dtick: "D2", minorloglabels: "complete" });
}

export function drawPlan(curve, budget) {
  const traces = [
    {
      name: "expected", x: curve.map((p) => p.bits), y: curve.map((p) => p.reward), line: { color: BLUE },
      error_y: { array: curve.map((p) => p.gain_margin), thickness: 1 },
    },
    { name: "this budget", x: [budget.bits], y: [budget.reward], mode: "markers", marker: { color: RED, size: 11 } },
  ];
  draw("plan-chart", traces, "bits per agent", { title: { text: "mean reward" } });
}
