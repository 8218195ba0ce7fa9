// Correcting or discarding a past trial.
"use strict";

const OUTCOMES = {
  complete: "It finished, with these readings",
  trip: "It failed, and the setting is to blame",
  blameless: "It was withdrawn, or failed for another cause",
};

const outcomeOf = (trial) => (trial.state === "complete" ? "complete" : trial.retry ? "blameless" : "trip");
const noteText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function confirmDiscard(trial) {
  const texts = [
    "The study forgets the trial, and whatever it learned from it. The history keeps a record.",
    (isTrip(trial) || trial.violations.length > 0) &&
      element("p.bad", `This trial ${isTrip(trial) ? "tripped" : "broke a limit"}. Without it, its setting may be the very next suggestion.`),
  ];
  return confirmRequest(`Discard trial ${trial.id}?`, texts, "Discard it", ["discard", { id: trial.id }], `Trial ${trial.id} is discarded.`);
}

/** `since` is the revision in which the dialog found the trial. */
async function correction(form, trial, since) {
  const { outcome } = typed(form, "outcome");
  const edits = typedGroups(form, ["readings", "params", "context", "notes"], isEdited);
  const emptied = inputsOf(form).find((input) => input.dataset.group !== "notes" && isEdited(input) && !isFilled(input));
  if (emptied) {
    const remedy = emptied.dataset.group === "readings" ? "Type its reading, or none if it was not read." : "Type the value that it had.";
    showRefusal(form, { field: emptied.dataset.name, message: `${emptied.dataset.name} is empty. ${remedy}` });
    return null;
  }
  const isOtherOutcome = outcome !== outcomeOf(trial);
  if (!isOtherOutcome && !Object.keys(edits).length) return "Nothing is changed yet. Edit a field, or cancel.";
  const moves = edits.params || edits.context;
  const mendsViolation = trial.violations.some((name) => own(edits.readings, name) !== undefined);
  if (isTrip(trial) ? isOtherOutcome || moves : mendsViolation || (moves && trial.violations.length)) {
    const harm = isTrip(trial) ? "tripped" : "broke a limit";
    const effect = `Trial ${trial.id} ${harm}. After this correction, its ${moves ? "old " : ""}setting may be suggested again.`;
    if (!(await confirmed("Lift the bar on this setting?", [effect], "Lift it"))) return null;
  }
  const content = { id: trial.id, since, ...edits };
  // Readings alone would make a failed trial complete, so they go with its blame.
  if (outcome !== "complete") return ["correct", isOtherOutcome || edits.readings ? { ...content, retry: outcome === "blameless" } : content];
  if (isOtherOutcome && !Object.keys(typed(form, "readings")).length) return "A trial that finished has readings. Type them.";
  return ["correct", isOtherOutcome ? { ...content, readings: typed(form, "readings") } : content];
}

function openCorrection(view, id, draft) {
  const trial = view.trials.find((each) => each.id === id);
  const reading = ({ name }) => field("readings", name, { value: own(readingsOf(trial), name) ?? (trial.state === "complete" ? "none" : "") });
  const setting = (axis) => {
    const value = settingOf(trial)[axis.name];
    // An amendment may have removed the name that the trial ran with.
    return field(groupOf(axis), axis.name, { value, choices: axis.names && [...new Set([...axis.names, value])] });
  };
  const note = ([name, value]) => field("notes", name, { label: name === "note" ? "Note" : `Note: ${name}`, value: noteText(value) });
  const content = [
    fieldFinder(view.axes.length + view.outputs.length),
    readingFields(view, reading),
    field("outcome", "outcome", { label: "Outcome", value: outcomeOf(trial), choices: Object.keys(OUTCOMES), texts: Object.values(OUTCOMES) }),
    element("div.fields", view.axes.map(setting)),
    element("div.fields", Object.entries({ note: "", ...trial.notes }).map(note)),
    trial.state === "failed" && element("p.hint", "The readings of a trial that failed are kept on record, but teach the study nothing."),
    element("p.hint", "The history keeps the old values, and what is safe is worked out again."),
  ];
  const extra = (done) => [button("button", "Discard the trial…", async () => (await confirmDiscard(trial)) && done(null))];
  const options = { receipt: `Trial ${id} is corrected.`, draft, extra };
  return openForm(`Correct trial ${id}`, content, "Store the correction", (form) => correction(form, trial, view.revision), options);
}
