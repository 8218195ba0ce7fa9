// Each output trial by trial, and the look that all charts share.
"use strict";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** Plotly reads tags in its labels, and formulas between dollar signs. */
const chartText = (text) => String(text).replace(/[&<>$%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

function draw(node, traces, { xaxis, yaxis, ...layout }) {
  const axis = { gridcolor: colour("grid"), zeroline: false, automargin: true, fixedrange: true, exponentformat: "e" };
  const look = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("soft") },
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("edge"), font: { color: colour("ink") }, align: "left" },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 56, r: 8, t: 6, b: 24 },
    showlegend: false,
    hovermode: "closest",
    dragmode: false,
  };
  // A browser prints without waiting for a resize, so the size is given here and not left to Plotly.
  const size = () => ({ width: node.clientWidth, height: node.clientHeight });
  if (!node.data) new ResizeObserver(() => node.clientWidth && node.clientHeight && Plotly.relayout(node, size())).observe(node);
  const axes = { xaxis: { ...axis, ...xaxis }, yaxis: { ...axis, ...yaxis } };
  return Plotly.react(node, traces, { ...look, ...layout, ...axes, ...size() }, { displayModeBar: false });
}

function markers(name, points, marker) {
  const column = (key) => points.map((point) => point[key]);
  return { name, type: "scatter", mode: "markers", x: column("x"), y: column("y"), text: column("text"), hoverinfo: "text", cliponaxis: false, marker };
}

const extent = (values) => values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

/** The vertical range. A wild reading must not flatten all the others, so it is pinned to the edge. */
function readableRange(points, limits) {
  const [low, high] = extent([...points.filter((point) => !point.surprise).map((point) => point.value), ...limits]);
  const isNear = (value) => !(high > low) || Math.abs(value - (low + high) / 2) < 2.5 * (high - low);
  const [bottom, top] = extent([...points.map((point) => point.value).filter(isNear), ...limits]);
  const room = 0.12 * (top - bottom || Math.abs(top) || 1);
  return [bottom - room, top + room];
}

function limitShapes(output, [bottom, top]) {
  const across = { xref: "paper", x0: 0, x1: 1, layer: "below" };
  return [[output.at_least, bottom], [output.at_most, top]]
    .filter(([limit]) => limit !== null)
    .flatMap(([limit, end]) => [
      { ...across, type: "rect", y0: limit, y1: end, fillcolor: colour("bad-wash"), line: { width: 0 } },
      { ...across, type: "line", layer: "above", y0: limit, y1: limit, line: { color: colour("bad"), width: 1.5 } },
    ]);
}

function bestSoFar(output, points) {
  let best = -Infinity;
  const kept = points.filter((point) => !point.trial.violations.length && !point.surprise);
  const y = kept.map((point) => output.direction * (best = Math.max(best, output.direction * point.value)));
  const line = { shape: "hv", color: colour("good"), width: 2 };
  return { name: "best", type: "scatter", mode: "lines", x: kept.map((point) => point.x), y, line, hoverinfo: "skip" };
}

function trendCaption(output, points) {
  const notes = output.direction ? [`${output.direction > 0 ? "higher" : "lower"} is better`] : [];
  if (output.limit) notes.push(output.limit);
  if (output.limit && points.length) {
    const margins = points.map((point) => marginOf(output, point.value));
    notes.push(`latest margin ${number(margins.at(-1), 2)}`, `smallest ${number(extent(margins)[0], 2)}`);
  }
  return [output.name, " ", element("small", notes.join(" · "))];
}

function drawTrend(figure, view, output) {
  const surprises = new Set(view.status.surprises);
  const points = view.trials
    .map((trial) => ({ trial, x: trial.id, value: own(trial.readings, output.name), surprise: surprises.has(trial.id) }))
    .filter((point) => typeof point.value === "number");
  const range = readableRange(points, [output.at_least, output.at_most].filter((limit) => limit !== null));
  for (const point of points) {
    point.y = Math.min(Math.max(point.value, range[0]), range[1]);
    point.text = `Trial ${point.x}: ${readingText(output, point.value)}`;
    if (output.limit) point.text += `<br>margin ${number(marginOf(output, point.value))}`;
  }
  const broke = (point) => point.trial.violations.length > 0 && (!output.limit || point.trial.violations.includes(output.name));
  const failed = view.trials.filter(isTrip);
  const failures = {
    name: "failed",
    type: "scatter",
    mode: "lines",
    x: failed.flatMap((trial) => [trial.id, trial.id, null]),
    y: failed.flatMap(() => [...range, null]),
    line: { color: colour("warn"), width: 1, dash: "dot" },
    hoverinfo: "skip",
  };
  const traces = [
    failures,
    markers("readings", points.filter((point) => !broke(point)), { color: colour("accent"), size: points.length > 300 ? 3 : 7 }),
    ...(output.direction ? [bestSoFar(output, points)] : []),
    markers("violations", points.filter(broke), { color: colour("bad"), symbol: "x", size: 9 }),
    markers("surprises", points.filter((point) => point.surprise), { color: colour("warn"), symbol: "circle-open", size: 16, line: { width: 2 } }),
  ];
  const offScale = points.filter((point) => point.y !== point.value).slice(-3).map((point) => (
    { x: point.x, y: point.y, text: `${number(point.value)}, off scale`, showarrow: false, bgcolor: colour("card"), xanchor: "right", xshift: -10, yanchor: point.y < point.value ? "top" : "bottom" }
  ));
  const last = Math.max(view.trials.at(-1).id, 9);
  fill(figure.firstChild, trendCaption(output, points));
  return draw(figure.lastChild.firstChild, traces, {
    xaxis: { range: [-0.02 * last, 1.02 * last], showgrid: false, tickformat: "d", tickprefix: "trial ", showtickprefix: "first" },
    yaxis: { range, nticks: 6 },
    shapes: limitShapes(output, range),
    annotations: offScale,
  });
}

function showTrends(view) {
  const trends = byId("trends");
  const isEmpty = view.trials.every((trial) => trial.state === "pending");
  byId("no-trends").hidden = !isEmpty;
  trends.hidden = byId("trends-key").hidden = isEmpty;
  if (isEmpty) return null;
  const outputs = featured(view.outputs);
  trends.classList.toggle("paired", isLarge(view.outputs));
  while (trends.children.length > outputs.length) trends.lastChild.remove();
  while (trends.children.length < outputs.length) {
    trends.append(element("figure", element("figcaption"), element("div.trend", element("div"))));
  }
  return Promise.all(outputs.map((output, at) => drawTrend(trends.children[at], view, output)));
}
