// The table of trials, newest first, where a mistyped reading can be corrected.
"use strict";

const ROWS_A_PAGE = 12;
let tablePage = 0;

function marks(view, trial, surprises, revoked) {
  const tag = (tone, text) => element(`span.tag${tone}`, text);
  return [
    view.outputs.some((output) => breaks(trial, output)) && tag(".bad", "violation"),
    surprises.has(trial.id) && tag(".warn", "surprise"),
    trial.state === "failed" && (trial.retry ? tag("", "withdrawn") : tag(".warn", "failed")),
    trial.state === "pending" && (revoked.has(trial.id) ? tag(".bad", "revoked") : tag("", "pending")),
    trial.risk !== null && tag("", `risk ${riskText(trial.risk)}`),
  ];
}

function notesText(notes) {
  return Object.entries(notes).map(([name, value]) => (name === "note" ? noteText(value) : `${name}: ${noteText(value)}`)).join("; ");
}

/** Scrolling sideways would cut numbers short, so a table that is too wide wraps each row instead. */
function fitTable() {
  const holder = byId("table");
  holder.classList.remove("wrapped");
  holder.classList.toggle("wrapped", holder.scrollWidth > holder.clientWidth);
}

function showTrials(view) {
  const surprises = new Set(view.status.surprises);
  const revoked = new Set(view.pending.filter((trial) => !trial.safe).map((trial) => trial.id));
  const isMarked = (trial) => trial.violations.length || isTrip(trial) || surprises.has(trial.id);
  const listed = view.trials.filter((trial) => !byId("marked").checked || isMarked(trial)).reverse();
  const rows = document.body.classList.contains("printing") ? Math.max(listed.length, 1) : ROWS_A_PAGE;
  const pages = Math.max(Math.ceil(listed.length / rows), 1);
  tablePage = Math.min(Math.max(tablePage, 0), pages - 1);
  const start = tablePage * rows;
  const shown = listed.slice(start, start + rows);
  Object.assign(byId("newer"), { hidden: pages === 1, disabled: tablePage === 0 });
  Object.assign(byId("older"), { hidden: pages === 1, disabled: tablePage === pages - 1 });
  fill(byId("rows-shown"), pages > 1 && `${start + 1} to ${start + shown.length} of ${listed.length.toLocaleString("en")}`);
  if (!shown.length) return fill(byId("table"), element("p.empty", "There are none."));

  const hasNotes = shown.some((trial) => Object.keys(trial.notes).length);
  // A limit that a trial on this page broke gets a column too.
  const broken = byRank(view.outputs).filter((output) => shown.some((trial) => breaks(trial, output)));
  const [outputs, axes] = [[...new Set([...featured(view.outputs), ...broken.slice(0, FEW)])], featured(view.axes)];
  const row = (trial) =>
    element(
      "tr",
      element("td.id", String(trial.id)),
      element("td", marks(view, trial, surprises, revoked)),
      outputs.map((output) =>
        element(`td.number${breaks(trial, output) ? ".bad" : ""}`, { "data-name": output.name }, readingText(output, own(readingsOf(trial), output.name))),
      ),
      axes.map((axis) => element("td.number", { "data-name": axis.name }, settingText(axis, settingOf(trial)[axis.name]))),
      hasNotes && element("td.notes", notesText(trial.notes)),
      element("td.number.hint.time", clock(trial.time)),
      element(
        "td.writes",
        trial.state !== "pending" && element("button.quiet", { type: "button", "data-trial": trial.id, "aria-label": `Correct trial ${trial.id}` }, "Correct…"),
      ),
    );
  const names = [...outputs, ...axes].map((column) => element("th.number", column.name));
  const head = element("tr", element("th", "Trial"), element("td"), names, hasNotes && element("th", "Notes"), element("th.number", "Time"), element("td.writes"));
  const focused = document.activeElement.dataset.trial;
  fill(byId("table"), element("table", element("thead", head), element("tbody", shown.map(row))));
  fitTable();
  if (focused) byId("table").querySelector(`[data-trial="${focused}"]`)?.focus({ preventScroll: true });
}
