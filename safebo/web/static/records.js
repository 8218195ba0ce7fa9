// The sources, what the model has learned, the specification, and the history of changes.
"use strict";

const ROUTINE = new Set(["ask", "tell", "calls"]);
const VERBS = { ask: "Suggested", tell: "Read", fail: "Closed", add: "Added", discard: "Discarded" };

function eventText({ kind, text }) {
  if (kind !== "undo") return capitalized(briefly(text).replace(`the ${kind} of`, (phrase) => VERBS[kind] ?? phrase));
  return `Took back: ${eventText(view.history[text.match(/\d+/)[0] - 1])}`;
}

function rangeText({ low, high }) {
  return low === high ? "" : ` (${number(low, 2)} to ${number(high, 2)})`;
}

/** The longest bar is the largest effect, or the noise if that is more, so that a trifle does not look large. */
function effectBars(view, { name: output, effects, noise }) {
  const longest = Math.max(noise.value, ...effects.map(({ value }) => value)) || 1;
  const size = (value) => (!value ? "none seen yet" : value < longest / 1000 ? "about 0" : number(value, 2));
  const bar = ({ name, value }) => [
    element("span", name),
    element("div.gauge", { "aria-hidden": "true" }, span("div.fill", 0, value / longest)),
    element("span.hint", size(value)),
  ];
  const ordered = [...effects].sort((a, b) => b.value - a.value);
  const names = found(view.axes).slice(0, FEW).map((axis) => axis.name);
  const shown = names.length ? ordered.filter(({ name }) => names.includes(name)) : ordered.slice(0, featured(view.axes).length);
  return withRestFolded(`effects on ${output}`, "parameter", ordered, shown, (some) => element("div.bars", some.map(bar)));
}

function driftText({ drift_in_ten_trials: drift, learned }) {
  if (!learned) return "None is assumed.";
  if (drift === null) return "None stands out from the noise.";
  return `It seems to wander by about ${number(drift, 2)} in ten trials, so older readings count for less.`;
}

function showSources(view) {
  byId("sources").hidden = !view.sources.length;
  const trustIn = (source, output) => view.model.find(({ name }) => name === output).trust.find(([name]) => name === source.name)[1];
  const bars = (source) => (outputs) =>
    element("div.bars", outputs.map((output) => [
      element("span", output),
      element("div.gauge", { "aria-hidden": "true" }, span("div.fill", 0, trustIn(source, output))),
      source.wrong.includes(output) ? element("span.bad", "found wrong") : element("span.hint", trustIn(source, output).toFixed(2)),
    ]).flat());
  const article = (source) =>
    element(
      "article",
      element("h3", source.name, " ", element("small", count(source.rows, "row"), source.failed > 0 && `, ${source.failed} failed`)),
      source.outputs.length
        ? withRestFolded(`trust in ${source.name}`, "output", source.outputs, source.outputs.filter((name) => featured(view.outputs).some((each) => each.name === name)), bars(source))
        : element("p.hint", "It has given no output yet."),
    );
  fill(
    byId("sources"),
    element("h2", "Simulators and earlier machines"),
    element("p.hint", "How far the readings bear each one out, from 0 to 1. By itself, a source certifies nothing."),
    element("div.learned", view.sources.map(article)),
  );
}

function showLearned(view) {
  byId("fit").hidden = !view.fitted;
  if (!view.status.complete) return fill(byId("learned"), element("p.hint", "Nothing yet: it learns from the readings."));
  const article = (model) =>
    element(
      "article",
      element("h3", model.name, " ", element("small", model.formula ? `worked out as ${model.formula}` : model.learned ? "learned from the readings" : "as you stated it, not learned")),
      model.effects.length > 0 && [
        element("p.hint", "How much each parameter changes it, over the values tried so far."),
        ...effectBars(view, model),
      ],
      element("p", element("strong", "Noise. "), `Repeated readings scatter by about ${number(model.noise.value, 2)}${rangeText(model.noise)}.`),
      element("p", element("strong", "Drift. "), driftText(model)),
    );
  fill(byId("learned"), featured(view.outputs).map(({ name }) => article(view.model.find((model) => model.name === name))));
}

function showSpecification(view) {
  const entry = ([, name, text]) => [element("strong", name), name && " ", text];
  const row = (kind, content) => element("tr", element("th", kind), element("td", content));
  const shown = new Set([...featured(view.axes), ...featured(view.outputs)].map(({ name }) => name));
  const rowsOf = (kind) => {
    const entries = view.specification.filter(([each]) => each === kind);
    if (entries.length <= FEW) return entries.map((each) => row(kind, entry(each)));
    const lines = (some) => some.map((each) => element("p", entry(each)));
    return row(kind, withRestFolded(kind, "row", entries, entries.filter(([, name]) => shown.has(name)), lines));
  };
  const kinds = [...new Set(view.specification.map(([kind]) => kind))];
  fill(byId("specification"), element("table", element("tbody", kinds.map(rowsOf))));
}

function showHistory(view) {
  byId("undo").disabled = !latestChange(view);
  const atOwnRisk = new Set(view.trials.filter((trial) => trial.risk !== null).map((trial) => trial.id));
  const isRoutine = ({ kind, trials }) => ROUTINE.has(kind) && !(kind === "ask" && atOwnRisk.has(trials[0]));
  const changes = view.history.filter((entry) => byId("routine").checked || entry.undone || !isRoutine(entry));
  const alarms = allAlarms(view).map(({ event, time, message }) => ({ number: event + 0.5, time, text: briefly(message), isAlarm: true }));
  const row = (entry) =>
    element(
      entry.undone ? "tr.undone" : "tr",
      element("td.short.hint", clock(entry.time)),
      element("td", entry.isAlarm && [element("span.tag.bad", "alarm"), " "], entry.isAlarm ? entry.text : eventText(entry), entry.undone && " (undone)"),
    );
  const rows = [...changes, ...alarms].sort((a, b) => b.number - a.number).map(row);
  fill(byId("history"), rows.length ? element("table", element("tbody", rows)) : element("p.empty", "Nothing has been changed."));
}
