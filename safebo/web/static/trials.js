// The table of trials, newest first, where a mistyped reading can be corrected.
"use strict";

const ROWS_A_PAGE = 12;
let tablePage = 0;

function marks(trial, surprises, revoked) {
  const tag = (tone, text) => element(`span.tag${tone}`, text);
  return [
    trial.violations.length > 0 && tag(".bad", "violation"),
    surprises.has(trial.id) && tag(".warn", "surprise"),
    trial.state === "failed" && (trial.retry ? tag("", "no reading") : tag(".warn", "failed")),
    trial.state === "pending" && (revoked.has(trial.id) ? tag(".bad", "revoked") : tag("", "pending")),
  ];
}

function openCorrection(view, id) {
  const trial = view.trials.find((each) => each.id === id);
  const discard = ["Discard the trial", () => ["discard", { id }]];
  const kept = element("p.hint", "The history keeps the old values, and what is safe is worked out again.");
  if (trial.state !== "complete") return openDialog(`Trial ${id} gave no reading`, kept, [discard]);
  const reading = (output) => field("readings", output.name, { value: String(own(trial.readings, output.name) ?? "none") });
  const parameter = (axis) => field("params", axis.name, { value: trial.params[axis.name], choices: axis.names });
  const content = [
    element("div.fields", view.outputs.map(reading)),
    element(
      "details",
      element("summary", "The setting was different"),
      element("div.fields", view.axes.filter((axis) => !axis.context).map(parameter)),
    ),
    kept,
  ];
  const correction = (form) => {
    const changed = ["readings", "params"].map((group) => [group, typed(form, group, isEdited)]);
    return ["correct", { id, ...Object.fromEntries(changed.filter(([, values]) => Object.keys(values).length)) }];
  };
  return openDialog(`Correct trial ${id}`, content, [["Store the correction", correction], discard]);
}

function notesText(notes) {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return Object.entries(notes).map(([name, value]) => (name === "note" ? text(value) : `${name}: ${text(value)}`)).join("; ");
}

function showTrials(view) {
  const surprises = new Set(view.status.surprises);
  const revoked = new Set(view.pending.filter((trial) => !trial.safe).map((trial) => trial.id));
  const isMarked = (trial) => trial.violations.length || trial.state === "failed" || surprises.has(trial.id);
  const listed = view.trials.filter((trial) => !byId("marked").checked || isMarked(trial)).reverse();
  const pages = Math.max(Math.ceil(listed.length / ROWS_A_PAGE), 1);
  tablePage = Math.min(Math.max(tablePage, 0), pages - 1);
  const start = tablePage * ROWS_A_PAGE;
  const shown = listed.slice(start, start + ROWS_A_PAGE);
  Object.assign(byId("newer"), { hidden: pages === 1, disabled: tablePage === 0 });
  Object.assign(byId("older"), { hidden: pages === 1, disabled: tablePage === pages - 1 });
  fill(byId("rows-shown"), pages > 1 && `${start + 1} to ${start + shown.length} of ${listed.length.toLocaleString("en")}`);
  if (!shown.length) return fill(byId("table"), element("p.empty", "There are none."));

  const hasNotes = shown.some((trial) => Object.keys(trial.notes).length);
  const row = (trial) =>
    element(
      "tr",
      element("td", String(trial.id)),
      element("td", marks(trial, surprises, revoked)),
      view.outputs.map((output) =>
        element(`td.number${trial.violations.includes(output.name) ? ".bad" : ""}`, number(own(trial.readings, output.name), 5, output.spread / 1000)),
      ),
      view.axes.map((axis) => element("td.number", settingText(axis, settingOf(trial)[axis.name]))),
      hasNotes && element("td.notes", notesText(trial.notes)),
      element("td.number.hint", clock(trial.time)),
      element(
        "td.writes",
        trial.state !== "pending" && element("button.quiet", { type: "button", "data-trial": trial.id, "aria-label": `Correct trial ${trial.id}` }, "Correct…"),
      ),
    );
  const names = [...view.outputs, ...view.axes].map((column) => element("th.number", column.name));
  const head = element("tr", element("th", "Trial"), element("td"), names, hasNotes && element("th", "Notes"), element("th.number", "Time"), element("td.writes"));
  const focused = document.activeElement.dataset.trial;
  fill(byId("table"), element("table", element("thead", head), element("tbody", shown.map(row))));
  if (focused) byId("table").querySelector(`[data-trial="${focused}"]`)?.focus({ preventScroll: true });
}
