// Slices of an output and of the safe set over any two parameters, with the trials on them.
"use strict";

const REGIONS = [["unsafe", "breaks a limit"], ["sunk", "not known to be safe"], ["good-wash", "safe to try"]];
const NEAR_SLICE = 0.05; // of each range
const RETRY_MAPS_MILLISECONDS = 2000;
let lastSlice = null;
const MOST_LABELS = 12;
let fetchingSlice = null;

/** Names stand side by side, and so do listed numbers, which the slice gives as `values`. */
function placeOf(axis, { values }, setting) {
  const value = setting[axis.name];
  if (axis.names) return axis.names.indexOf(value);
  if (!values) return value;
  const below = Math.min(Math.max(values.findLastIndex((each) => each <= value), 0), values.length - 2);
  return below + (value - values[below]) / (values[below + 1] - values[below]);
}

/** Keeps the choice where the options allow. `entries` are [position, name]. */
function offer(menu, entries, otherwise) {
  const chosen = menu.value;
  fill(menu, entries.map(([at, name]) => element("option", { value: at }, name)));
  menu.value = entries.some(([at]) => String(at) === chosen) ? chosen : (entries[otherwise] ?? entries[0])[0];
  menu.parentElement.hidden = entries.length < 2;
}

function mapAxis(axis, { ticks, edges, zoomed, stepped, values }) {
  const labelled = values ? ticks.filter((at) => at % Math.ceil(ticks.length / MOST_LABELS) === 0) : ticks;
  const ends = byId("zoom").checked ? zoomed : [edges[0], edges.at(-1)];
  return {
    title: { text: chartText(axis.name), standoff: 6 },
    type: axis.log ? "log" : "linear",
    range: axis.log ? ends.map(Math.log10) : ends,
    ...(axis.log && { tickformat: ".12~g" }), // Plotly's own labels between two decades are single digits.
    ...(axis.log && ends[1] / ends[0] > 10 && ends[1] / ends[0] < 1000 && !stepped && { dtick: "D2" }), // 1, 2 and 5 fit.
    showgrid: false,
    ticks: "outside",
    tickcolor: colour("edge"),
    ...((stepped || values) && { tickvals: labelled, ticktext: labelled.map((tick) => settingText(axis, values ? values[tick] : tick)) }),
    ...(axis.names && { tickvals: axis.names.map((_, at) => at), ticktext: axis.names.map(chartText) }),
  };
}

/** Whether a setting is close to the slice in all the parameters that the slice holds still. */
function nearSlice(view, slice, shown) {
  const held = view.axes.filter((axis) => axis.varies && !shown.includes(axis));
  const apart = (axis, a, b) => {
    if (axis.names) return Number(a !== b);
    return Math.abs(axis.log ? Math.log(a / b) / Math.log(axis.high / axis.low) : (a - b) / (axis.high - axis.low));
  };
  return (setting) => held.every((axis) => apart(axis, setting[axis.name], slice.centre[axis.name]) <= NEAR_SLICE);
}

/** `across` and `height` give the position of a trial, from its setting and its readings. */
function trialMarkers(view, across, isNear, height) {
  const names = featured(view.outputs).map((output) => output.name);
  const point = (trial, label = `Trial ${trial.id}`) => {
    const setting = settingOf(trial);
    const readings = names.filter((name) => own(trial.readings, name) !== undefined).map((name) => `${chartText(name)} ${number(trial.readings[name], 4)}`);
    const text = [label, ...readings].join("<br>");
    return { x: across(setting), y: height(setting, trial.readings), text, near: isNear(setting) };
  };
  const where = (test) => view.trials.filter(test).map((trial) => point(trial));
  const isCrowded = view.trials.length > 300;
  const hollowIfFar = (name, points, symbol, marker) =>
    markers(name, points, { ...marker, symbol: points.map(({ near }) => (near ? symbol : `${symbol}-open`)) });
  const best = view.status.best ? [point({ ...view.status.best, readings: view.status.best.mean }, "Best setting, expected")] : [];
  return [
    hollowIfFar("trials", where((trial) => trial.state === "complete" && !trial.violations.length), "circle", {
      color: colour("ink"), size: isCrowded ? 2.5 : 6, opacity: isCrowded ? 0.3 : 0.7,
    }),
    hollowIfFar("failed", where(isTrip), "square", { color: colour("warn"), size: 8 }),
    hollowIfFar("violations", where((trial) => trial.violations.length), "x", { color: colour("bad"), size: 10 }),
    hollowIfFar("next", where((trial) => trial.state === "pending"), "diamond", { color: colour("next"), size: 12 }),
    markers("best", best, { color: "#ffc233", symbol: "star", size: 17, line: { color: "#17202b", width: 1 } }),
  ].map((trace) => ({ ...trace, cliponaxis: true }));
}

function candidateMarkers(slice, across, height) {
  const point = (setting) => ({ x: across(setting), y: height(setting), text: "safe to try" });
  return { ...markers("candidates", slice.candidates.map(point), { color: colour("good-wash"), size: 11 }), cliponaxis: true };
}

function regionTrace(x, y, z) {
  const colorscale = REGIONS.flatMap(([name], at) => [[at / 3, colour(name)], [(at + 1) / 3, colour(name)]]);
  const text = z.map((row) => row.map((region) => REGIONS[region][1]));
  return { name: "regions", type: "heatmap", x, y, z, text, zmin: -0.5, zmax: 2.5, colorscale, showscale: false, hoverinfo: "text" };
}

function drawAcross(view, slice, output, [first, second]) {
  // The server slices over the axes in their order, so the other order is its transpose.
  const isTurned = first > second;
  const [x, y] = isTurned ? [...slice.axes].reverse() : slice.axes;
  const width = slice.axes[0].ticks.length;
  const table = (flat) => y.ticks.map((_, row) => x.ticks.map((_, column) => flat[isTurned ? column * width + row : row * width + column]));
  const [across, up] = [view.axes[first], view.axes[second]];
  const gaps = { xgap: x.stepped ? 2 : 0, ygap: y.stepped ? 2 : 0 }; // Separate settings look separate.
  const layout = () => ({ xaxis: mapAxis(across, x), yaxis: mapAxis(up, y) });
  const [position, height] = [(setting) => placeOf(across, x, setting), (setting) => placeOf(up, y, setting)];
  const trials = () => trialMarkers(view, position, nearSlice(view, slice, [across, up]), height);
  // Far from the trials the expected value is only a guess, so the colours span little more than the safe settings.
  const { mean } = slice.outputs[output.name];
  const [low, high] = extent(mean.filter((_, at) => slice.regions[at] === 2));
  const isLowBetter = output.direction ? output.direction < 0 : output.at_least === null;
  const [zmin, zmax] = isLowBetter ? [low, 2 * high - low] : [2 * low - high, high];
  const values = {
    name: "expected",
    type: "heatmap",
    x: x.edges,
    y: y.edges,
    z: table(mean),
    ...gaps,
    ...(zmax > zmin && { zmin, zmax }),
    colorscale: [[0, colour("worse")], [1, colour("better")]],
    reversescale: isLowBetter,
    colorbar: { thickness: 10, outlinewidth: 0, exponentformat: "e" },
    hoverinfo: x.values || y.values ? "z" : "x+y+z",
  };
  return Promise.all([
    draw(byId("value-map"), [values, ...trials()], layout()),
    draw(byId("safe-map"), [{ ...regionTrace(x.edges, y.edges, table(slice.regions)), ...gaps, ...(!x.values && !y.values && { hoverinfo: "x+y+text" }) }, candidateMarkers(slice, position, height), ...trials()], layout()),
  ]);
}

function drawAlong(view, slice, output, position) {
  const [along] = slice.axes;
  const axis = view.axes[position];
  const seen = slice.outputs[output.name];
  const curve = (y, style) => ({ type: "scatter", mode: "lines", x: along.ticks, y, line: { width: 0 }, hoverinfo: "skip", ...style });
  const curves = [
    curve(seen.lower),
    curve(seen.upper, { fill: "tonexty", fillcolor: colour("accent-wash") }),
    curve(seen.mean, { name: "expected", line: { color: colour("accent"), width: 2 }, hoverinfo: along.values ? "y" : "x+y" }),
  ];
  const limits = [output.at_least, output.at_most].filter((limit) => limit !== null);
  const shapes = limits.map((y) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color: colour("bad"), width: 1.5 } }));
  const isNear = nearSlice(view, slice, [axis]);
  const place = (setting) => placeOf(axis, along, setting);
  const readings = trialMarkers(view, place, isNear, (_, values) => own(values, output.name) ?? null);
  const strip = [regionTrace(along.edges, [0, 1], [slice.regions]), candidateMarkers(slice, place, () => 0.5), ...trialMarkers(view, place, isNear, () => 0.5)];
  return Promise.all([
    draw(byId("value-map"), [...curves, ...readings], { xaxis: mapAxis(axis, along), shapes }),
    draw(byId("safe-map"), strip, { xaxis: mapAxis(axis, along), yaxis: { visible: false, range: [0, 1] } }),
  ]);
}

function sliceNote(view, slice, positions) {
  const held = view.axes.filter((axis, at) => !positions.includes(at) && axis.varies);
  if (!held.length) return "";
  const values = held.map((axis) => `${axis.name} = ${settingText(axis, slice.centre[axis.name])}`).join(", ");
  const where = held.length > FEW ? `The other ${held.length} parameters are held at ${view.status.best ? "the best setting" : view.front.length ? "the middle of the front" : "a recent trial"}` : `Held at ${values}`;
  return `${where}. Hollow marks are trials that ran well away from that, so the colours do not apply to them.`;
}

/** One request at a time. An old map is greyed as soon as it is out of date, and hidden if no new one comes. */
async function fetchSlice(key, pair) {
  byId("maps").classList.add("waiting");
  try {
    lastSlice = { key, slice: await readSlice(...pair) };
  } catch (error) {
    lastSlice = null;
    byId("maps").hidden = true;
    fill(byId("slice-note"), element("strong.bad", `The maps could not be updated. ${causeOf(error)} The page will try again.`));
    await pause(RETRY_MAPS_MILLISECONDS);
  }
}

async function showMaps() {
  const entries = (items) => byRank(items).map((item) => [items.indexOf(item), item.name]);
  // A large study's report has maps of its leading parameters alone.
  const axes = entries(view.axes).filter(([at]) => view.axes[at].varies && (!report || `${at},${at}` in report.slices));
  const isEmpty = !view.status.complete || !axes.length;
  for (const id of ["maps-key", "slice-controls"]) byId(id).hidden = isEmpty;
  byId("maps").hidden ||= isEmpty;
  if (isEmpty) return fill(byId("slice-note"), "The maps appear with the first reading.");
  offer(byId("shown"), entries(view.outputs), 0);
  offer(byId("across"), axes, 0);
  offer(byId("up"), axes, 1);
  const positions = [byId("across"), byId("up")].map((menu) => Number(menu.value));
  const sorted = [...positions].sort((a, b) => a - b);
  const key = `${sorted} at ${view.history.at(-1).time} ${view.revision}`;
  if (lastSlice?.key !== key) {
    if (fetchingSlice) return null; // Whoever is fetching looks again afterwards.
    const fetchedFor = view;
    await (fetchingSlice = fetchSlice(key, sorted));
    fetchingSlice = null;
    // A rig may be faster than the maps, so one that has been overtaken is still drawn, and stays grey.
    if (lastSlice && fetchedFor !== view) await drawSlice(fetchedFor, lastSlice.slice, positions);
    return showMaps();
  }
  byId("maps").classList.remove("waiting");
  return drawSlice(view, lastSlice.slice, positions);
}

function drawSlice(view, slice, positions) {
  const output = view.outputs[byId("shown").value] ?? view.outputs[0];
  const isLine = positions[0] === positions[1];
  const meaning = isLine ? "with its likely range" : `stronger blue is ${output.direction ? "better" : output.at_least === null ? "lower" : "higher"}`;
  byId("maps").hidden = false;
  fill(byId("value-title"), `Expected ${output.name} `, element("small", meaning));
  fill(byId("slice-note"), sliceNote(view, slice, positions));
  return isLine ? drawAlong(view, slice, output, positions[0]) : drawAcross(view, slice, output, positions);
}
