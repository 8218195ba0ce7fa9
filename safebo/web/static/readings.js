// The card in which a trial's readings are typed. It stays until the study holds all that was typed, through reloads too.
"use strict";

const cards = new Map();
let hasRestoredDrafts = false;

const readingField = (output) => field("readings", output.name, { placeholder: "reading, or none" });

/** A field for each output that is read. One with a size takes a whole list, or its elements one by one. */
function readingFields(view, fieldFor = readingField) {
  const read = view.outputs.filter((output) => !output.formula);
  const lists = [...new Set(read.map((output) => output.element_of).filter(Boolean))].map((name) => {
    const elements = read.filter((output) => output.element_of === name);
    const whole = field("readings", name, { label: `${name} (${count(elements.length, "value")})`, placeholder: "paste them, or type them with spaces between" });
    whole.querySelector("input").dataset.size = elements.length;
    const open = fieldFor === readingField ? {} : { open: "" };
    return element("div.list", whole, element("details", open, element("summary", `Or ${name} one by one`), element("div.fields", elements.map(fieldFor))));
  });
  return element("div.fields", read.filter((output) => !output.element_of).map(fieldFor), lists);
}

/** A late reply must not take the focus from wherever the operator has gone on typing. */
function focusUnlessElsewhere(origin, target) {
  const focused = document.activeElement;
  if (focused === document.body || origin.contains(focused)) target?.focus();
}

const typedIn = (form) => typedGroups(form, ["readings", "params", "context", "notes"], (input) => isEdited(input) && isFilled(input));

/** A reported trip is part of the card's draft, so that like a reading it stays until the study holds it. */
const tripInput = (card) => card.querySelector("[data-group=outcome]");

/** Closes the card's trial with all that was typed. What is edited while the request is under way stays. */
async function closeTrial(card, route, more, outcome) {
  const [form, isTripReport] = [card.querySelector("form"), more.retry === false];
  const isBusy = form.ariaBusy === "true";
  if (isTripReport || !isBusy) tripInput(card).value = isTripReport ? JSON.stringify("trip") : "";
  if (isTripReport && !card.isConnected) keepCard(card);
  saveDrafts();
  const sent = JSON.stringify(draftOf(form));
  const reply = await submit(form, route, { id: card.trial.id, ...more, ...typedIn(form) });
  if (reply) showReceipt(`Trial ${card.trial.id} is ${outcome}.`, reply);
  else if (isBusy) showRefusal(form, { message: "The last request for this trial is still under way." });
  if (!reply || JSON.stringify(draftOf(card)) !== sent) return showNext(view);
  dropCard(card);
  return focusUnlessElsewhere(card, byId("pending").querySelector("input") ?? byId("ask").querySelector("button"));
}

async function askWhyItFailed(card) {
  const texts = [
    "If the setting is to blame, as when an interlock trips, it is barred and counts as a trip.",
    "If it is not, as when a sensor was off, the setting may come again.",
    "Whatever you typed for this trial is stored with it.",
  ];
  const retry = await choose(`Why did trial ${card.trial.id} fail?`, texts, [["The setting is to blame", false], ["Something else", true]]);
  if (retry !== null) closeTrial(card, "fail", { retry }, retry ? "closed without blame" : "marked as failed");
}

async function withdraw(card) {
  const texts = ["Withdraw a trial only if it was not run. Its setting may then be suggested again."];
  if (await confirmed(`Withdraw trial ${card.trial.id}?`, texts, "Yes, withdraw it")) closeTrial(card, "fail", { retry: true }, "withdrawn");
}

function readingsForm(view, card) {
  const setting = settingOf(card.trial);
  const actual = (axis) =>
    field(groupOf(axis), axis.name, {
      label: `${axis.name} as set`,
      ...(axis.names ? { choices: axis.names, value: own(setting, axis.name) } : { placeholder: settingText(axis, own(setting, axis.name)) }),
    });
  const readings = readingFields(view);
  const form = element(
    "form.writes",
    { novalidate: "", "aria-label": `Readings of trial ${card.trial.id}` },
    isLarge(view.outputs) ? folded("readings", `Type the ${view.outputs.length} readings`, fieldFinder(view.outputs.length), readings) : readings,
    element(
      "details",
      element("summary", "Add a note, or a setting that differed"),
      element("div.fields", view.axes.map(actual), field("notes", "note", { label: "Note" })),
    ),
    element("input", { type: "hidden", value: "", "data-group": "outcome", "data-name": "outcome", "data-initial": "" }),
    formError(),
    element(
      "div.buttons",
      element("button.store", "Store readings"),
      button("button", "It failed…", () => askWhyItFailed(card)),
      button("button.withdraw", "Withdraw it…", () => withdraw(card)),
    ),
  );
  onSubmit(form, () => card.classList.contains("closed") || closeTrial(card, "tell", { readings: {} }, "stored"));
  form.addEventListener("input", saveDrafts);
  return form;
}

function saveDrafts() {
  const drafts = [...cards.values()].map((card) => ({ trial: card.trial, draft: draftOf(card) }));
  remember(sessionStorage, view, "drafts", drafts.filter(({ draft }) => draft.length));
}

function keepCard(card) {
  cards.set(card.key, card);
  byId("pending").append(card);
}

function dropCard(card) {
  card.remove();
  if (cards.get(card.key) === card) cards.delete(card.key);
  saveDrafts();
}

/** After an amendment the form has other fields. Those that remain keep their text. */
function cardFor(view, trial, key = trial.id, draft = null) {
  if (!cards.has(key)) keepCard(Object.assign(element("article.trial", element("div.facts"), element("form")), { key }));
  const card = Object.assign(cards.get(key), { trial });
  const shape = JSON.stringify([view.axes, view.outputs.map((output) => output.name), settingOf(trial)]);
  if (card.dataset.shape !== shape) {
    const form = readingsForm(view, card);
    applyDraft(form, draft ?? draftOf(card));
    card.lastChild.replaceWith(form);
    card.dataset.shape = shape;
  }
  return card;
}

/** Whether the study's record of a trial has every value in its card. */
function holdsTyped(stored, card) {
  const groups = stored && { ...stored, readings: readingsOf(stored) };
  const holds = ([group, values]) => Object.entries(values).every(([name, value]) => value === (own(groups?.[group], name) ?? null));
  return Object.entries(typedIn(card)).every(holds) && (!tripInput(card).value || Boolean(stored && isTrip(stored)));
}

/** The trial is closed, by whomever, but its record lacks something that was typed here. */
function showLeftover(card, stored) {
  const { id } = card.trial;
  const then = (open) => async () => (await open()) && dropCard(card);
  const setting = (axis) => [groupOf(axis), axis.name, (axis.names ? JSON.stringify : String)(own(settingOf(card.trial), axis.name) ?? "")];
  const entered = tripInput(card).value ? "the trip that you reported" : "all that you typed here";
  const fate = stored ? `is closed, but not with ${entered}` : `is no longer in the study, which does not hold ${entered}`;
  // Readings for a trial that someone withdrew show that it was run after all.
  const outcome = () => (stored.retry && typedIn(card).readings && !tripInput(card).value ? [["outcome", "outcome", JSON.stringify("complete")]] : []);
  card.className = "trial closed";
  clearErrors(card);
  fill(
    card.firstChild,
    element("p.warn", `Trial ${id} ${fate}.`),
    element(
      "div.buttons",
      stored && button("button", "Correct the trial with it…", then(() => openCorrection(view, id, [...draftOf(card), ...outcome()]))),
      typedIn(card).readings && button("button", "Add it as another reading…", then(() => addReading(view, [...view.axes.map(setting), ...draftOf(card)]))),
      button("button.quiet", "Dismiss…", then(confirmDropping)),
    ),
  );
}

/** After the study is restored from a copy, another trial may have the same id. */
function recordOf(view, { id, params }) {
  const stored = view.trials.find((trial) => trial.id === id);
  return stored?.suggested && Object.entries(params).every(([name, value]) => own(stored.suggested, name) === value) ? stored : undefined;
}

function showCards(view, most) {
  for (const { trial, draft } of hasRestoredDrafts ? [] : recall(sessionStorage, view, "drafts", [])) {
    cardFor(view, trial, recordOf(view, trial) ? trial.id : Symbol("gone"), draft);
  }
  hasRestoredDrafts = true;
  for (const card of [...cards.values()]) {
    const stored = recordOf(view, card.trial);
    if (!stored && card.key === card.trial.id) {
      cards.delete(card.key);
      cards.set((card.key = Symbol("gone")), card);
    }
    if (stored?.state === "pending") continue;
    if (holdsTyped(stored, card)) dropCard(card);
    else showLeftover(card, stored);
  }
  for (const trial of view.pending.filter((each, at) => at < most || cards.has(each.id))) {
    const card = cardFor(view, trial);
    card.className = trial.safe ? "trial" : "trial revoked";
    card.querySelector(".store").classList.toggle("primary", trial.safe);
    card.querySelector(".withdraw").classList.toggle("primary", !trial.safe);
    const isUnsent = tripInput(card).value && card.lastChild.ariaBusy !== "true";
    fill(card.firstChild, facts(view, trial), isUnsent && element("p.bad", 'You reported a trip, which is not stored yet. Press "It failed…" again.'));
  }
}
