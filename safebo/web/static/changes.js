// Changes to the study as a whole: undo, amendments, seeds, readings taken elsewhere, and a changed machine.
"use strict";

const FIELD_NAMES = {
  at_least: "at least", at_most: "at most", worst: "worst of interest", low: "from", high: "to", steps: "steps", max_step: "max_step",
  noise_std: "noise_std", scale: "scale", lengthscale: "lengthscale",
  max_violations: "Budget (max_violations)", risk: "risk", beta: "beta", learn: "learn",
};
const MAIN_FIELDS = ["at_least", "at_most", "worst", "low", "high", "max_violations"];

const latestChange = (view) => view.history.findLast((entry) => !["undo", "calls"].includes(entry.kind) && !entry.undone);

/** The request names the change, so that a newer one from a rig is never taken back in its place. */
function confirmUndo(view) {
  const entry = latestChange(view);
  const texts = [
    element("p", element("strong", eventText(entry)), ` (${clock(entry.time)})`),
    entry.kind === "ask" ? "Make sure that nobody is running it." : "The study forgets what this taught it, and lifts any bar that it set.",
    "The history keeps a record, but an undo cannot itself be undone.",
  ];
  return confirmRequest("Undo the latest change?", texts, "Undo it", ["undo", { event: entry.number }], `Undone: ${eventText(entry)}.`);
}

function confirmChange() {
  const effect =
    "After a repair, a new part or a new load, earlier readings no longer show what is safe. The study will " +
    "revoke its pending trials and earn its safe settings again. It keeps every reading.";
  return confirmRequest("Has the machine changed?", [effect], "Yes, it has changed", ["change", {}], "The change of the machine is stored.");
}

function confirmFit() {
  const effect = "The stated priors are fitted to the readings as they now stand, and what is safe is worked out again.";
  return confirmRequest("Fit the priors again?", [effect], "Fit them", ["fit", {}], "The fit is stored.");
}

function settingField(group, axis) {
  const placeholder = axis.names ? "choose…" : `${number(axis.low, 12)} to ${number(axis.high, 12)}`;
  return field(group, axis.name, { choices: axis.names, placeholder });
}

function vouchForSetting(view) {
  const content = [
    element("p", "The study takes your word that this setting is safe, suggests it next, and can explore from there."),
    element("div.fields", view.axes.map((axis) => settingField("seed", axis))),
    view.axes.some((axis) => axis.context) && element("p.hint", "Leave a context empty to vouch for all its values."),
  ];
  return openForm("Add a safe seed", content, "I vouch for it", (form) => ["add", { seed: typed(form, "seed") }], { receipt: "The seed is stored." });
}

function addReading(view, draft) {
  const content = [
    element("p", "For a setting that the machine has run outside the study's trials."),
    fieldFinder(view.axes.length + view.outputs.length),
    element("div.fields", view.axes.map((axis) => settingField(groupOf(axis), axis))),
    readingFields(view),
    field("notes", "note", { label: "Note" }),
  ];
  const addition = (form) => {
    const row = { ...typed(form, "params"), ...typed(form, "context"), ...typed(form, "readings") };
    return ["add", { rows: [row], notes: typed(form, "notes") }];
  };
  return openForm("Add a reading", content, "Store it", addition, { receipt: "The reading is stored.", draft });
}

/** Each field's group is the key that it sets, and its name that of the output or parameter, if it has one. */
function amendmentFields({ fields, numbers }, isWanted) {
  const row = (name, values) => {
    const entry = ([key, value]) =>
      field(key, name, {
        label: `${name} ${FIELD_NAMES[key]}`.trim(),
        value: value ?? "",
        ...(key === "learn" ? { choices: [false, true] } : { placeholder: "none" }),
      });
    return element("div.fields", Object.entries(values).filter(([key]) => isWanted(key)).map(entry));
  };
  return [...fields.map(([name, values]) => row(name, values)), row("", numbers)];
}

function openAmendment(view) {
  const isMain = (key) => MAIN_FIELDS.includes(key);
  const content = [
    fieldFinder(view.amendable.fields.length),
    amendmentFields(view.amendable, isMain),
    element("details", element("summary", "Steps, risk and priors"), element("div.stack", amendmentFields(view.amendable, (key) => !isMain(key)))),
    element("p.hint", "Past readings are judged against the new limits, and what is safe is worked out again."),
  ];
  const amendment = async (form) => {
    const edited = inputsOf(form).filter(isEdited);
    if (!edited.length) return "Nothing is changed yet. Edit a field, or cancel.";
    const line = (input) => `${input.labels[0].textContent}: ${input.dataset.initial || "none"} → ${input.value.trim() || "none"}`;
    if (!(await confirmed("Amend the study so?", edited.map(line), "Amend it"))) return null;
    const valuesOf = (name) => Object.fromEntries(edited.filter((input) => input.dataset.name === name).map((input) => [input.dataset.group, typedValue(input)]));
    const names = edited.map((input) => input.dataset.name).filter(Boolean);
    return ["view/amend", { fields: Object.fromEntries(names.map((name) => [name, valuesOf(name)])), ...valuesOf("") }];
  };
  return openForm("Amend the limits and ranges", content, "Review…", amendment, { receipt: "The amendment is stored." });
}
