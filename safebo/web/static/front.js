// The front of trade-offs between several objectives. Choosing a point shows its setting and margins.
"use strict";

const objectivesOf = (view) => view.outputs.filter((output) => output.direction);
const hasFront = (view) => objectivesOf(view).length > 1 && view.status.complete > 0 && view.front.length > 0;
// The front moves with every reading, so the choice is kept as the trade-off that was chosen.
let chosenMean = null;

function chosenPlace(view) {
  if (!chosenMean) return Math.floor(view.front.length / 2);
  const apart = (point) => Math.hypot(...objectivesOf(view).map(({ name, spread }) => (own(point.mean, name) - (own(chosenMean, name) ?? 0)) / (spread || 1)));
  const distances = view.front.map(apart);
  return distances.indexOf(Math.min(...distances));
}

function choosePoint(view, place) {
  chosenMean = view.front[place].mean;
  return showFront(view);
}

function showFrontTile(view) {
  const range = (output) => {
    const ends = extent(view.front.map((point) => own(point.mean, output.name)));
    return element("p.heading.margin", element("span", output.name), element("span", ends.map((end) => outputText(output, end)).join(" to ")));
  };
  const left = view.status.front_left;
  fill(
    byId("best"),
    element("h2", "Trade-offs so far"),
    element("p.figure", String(view.front.length), " ", element("small", `${view.front.length > 1 ? "settings" : "setting"} that no other beats`)),
    objectivesOf(view).map(range),
    left !== null && element("p.hint", `About ${Math.round(100 * left)}% of the front may be left to find${view.status.gap === null ? ", though no bound is known yet" : ""}.`),
  );
}

function showChosenPoint(view, point) {
  const line = (output) => {
    const [mean, lower, upper] = [point.mean, point.lower, point.upper].map((table) => outputText(output, own(table, output.name)));
    return element("p.heading.margin", element("span", output.name), element("span", element("strong", mean), " ", element("small", `${lower} to ${upper}`)));
  };
  fill(
    byId("chosen-point"),
    objectivesOf(view).map(line),
    withRestFolded("chosen", "parameter", view.axes, featured(view.axes), (axes) => settingList("dl.chips", axes, settingOf(point))),
    bestMargins(view, point),
    element("p.hint", certifiedText(point)),
  );
}

function showFront(view) {
  byId("front").hidden = !hasFront(view);
  if (!hasFront(view)) return null;
  const [objectives, place, node] = [objectivesOf(view), chosenPlace(view), byId("front-chart")];
  const [across, up] = ["front-across", "front-up"].map((id, at) => {
    const select = byId(id);
    const kept = objectives[select.value] ? select.value : at;
    fill(select, objectives.map(({ name }, value) => element("option", { value }, name)));
    select.value = kept;
    return objectives[kept];
  });
  byId("front-axes").hidden = objectives.length < 3;
  // The front starts at the first objective's best, and the slider should move as the chart's point does.
  const dir = objectives[0].direction > 0 ? "rtl" : "ltr";
  Object.assign(byId("front-place"), { dir, max: view.front.length - 1, value: place, oninput: ({ target }) => choosePoint(view, target.valueAsNumber) });
  showChosenPoint(view, view.front[place]);

  const at = (figures, title) => ({
    x: own(figures, across.name),
    y: own(figures, up.name),
    text: [title, ...objectives.map((each) => `${chartText(each.name)} ${outputText(each, own(figures, each.name))}`)].join("<br>"),
  });
  const points = view.front.map((point) => at(point.mean, "Expected"));
  const trials = view.trials.filter((trial) => trial.state === "complete" && !view.status.surprises.includes(trial.id));
  const read = (broke) => trials.filter((trial) => trial.violations.length > 0 === broke).map((trial) => at(trial.readings, `Trial ${trial.id}`));
  const bars = ({ name }) => {
    const [mean, lower, upper] = ["mean", "lower", "upper"].map((table) => own(view.front[place][table], name));
    return { array: [upper - mean], arrayminus: [mean - lower], color: colour("ink"), thickness: 1, width: 3 };
  };
  // Only the front answers to the pointer, so that a reading beside a point cannot take its click.
  const silent = { hoverinfo: "skip" };
  const traces = [
    { ...markers("readings", read(false), { color: colour("soft"), size: 5, opacity: 0.5 }), ...silent },
    { ...markers("violations", read(true), { color: colour("bad"), symbol: "x", size: 8 }), ...silent },
    markers("front", points, { color: colour("accent"), size: 8 }),
    { ...markers("chosen", [points[place]], { color: colour("ink"), symbol: "circle-open", size: 16, line: { width: 2 } }), ...silent, error_x: bars(across), error_y: bars(up) },
  ];
  const axis = (output) => ({ title: { text: `${chartText(output.name)} (${output.direction > 0 ? "higher" : "lower"} is better)` } });
  return draw(node, traces, { xaxis: axis(across), yaxis: axis(up) }).then(() => {
    node.removeAllListeners("plotly_click");
    node.on("plotly_click", ({ points: [hit] }) => choosePoint(view, hit.pointNumber));
  });
}
