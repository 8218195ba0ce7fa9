// The pending trials, each with its predicted margins and a form for its readings.
"use strict";

const cards = new Map();
let pendingShown = 3;

/** The predicted interval against the limits, with the forbidden side hatched. */
function gauge(output, { lower, mean, upper }) {
  const ends = [lower, mean, upper, output.at_least, output.at_most].filter((end) => end !== null);
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const share = (value) => 0.12 + (0.76 * (value - low)) / (high - low || 1);
  return element(
    "div.gauge",
    { "aria-hidden": "true" },
    output.at_least !== null && [span("div.beyond", 0, share(output.at_least)), span("div.mark.bad", share(output.at_least))],
    output.at_most !== null && [span("div.beyond", share(output.at_most), 1), span("div.mark.bad", share(output.at_most))],
    span("div.band", lower === null ? 0 : share(lower), upper === null ? 1 : share(upper)),
    span("div.mark", share(mean)),
  );
}

function limitRow(output, seen) {
  const name = element("strong", output.name, " ", element("small", output.limit));
  if (!seen) return element("div.limit", name, element("p.hint", "Not read yet, so nothing is predicted."));
  const margin = element(seen.margin < 0 ? "span.bad" : "span", "margin ", element("strong", number(seen.margin, 2)));
  const [mean, lower, upper] = [seen.mean, seen.lower, seen.upper].map((value) => outputText(output, value));
  return element(
    "div.limit",
    element("div.heading", name, margin),
    gauge(output, seen),
    element(
      "div.heading.hint",
      element("span", `Expect ${mean} (${lower} to ${upper})`),
      element("span", "Chance of breaking it: ", element("strong", chanceText(seen.chance))),
    ),
  );
}

function facts(view, trial) {
  const standing = !trial.safe
    ? element("span.tag.bad", "Revoked: do not run")
    : element("span.tag.good", trial.seed ? "You vouched for it" : "Certified safe");
  // A revoked trial's predictions may leave out the very reading that revoked it, and would falsely reassure.
  const limited = trial.safe ? view.outputs.filter((output) => output.limit) : [];
  return [
    element("div.heading", element("h3", `Trial ${trial.id}`), standing),
    settingList("dl.setting", view, settingOf(trial)),
    limited.map((output) => limitRow(output, own(trial.predicted, output.name))),
  ];
}

function closed(receipt) {
  byId("receipt").textContent = receipt;
  (byId("pending").querySelector("input") ?? byId("ask").querySelector("button")).focus();
}

async function askWhyItFailed(id) {
  const choice = [
    element("p", "If the setting is to blame, as when an interlock trips, the study keeps away from it."),
    element("p", "If it is not, as when a sensor was off, the setting may come again."),
  ];
  await openDialog(`Trial ${id} gave no reading`, choice, [
    ["The setting is to blame", () => ["fail", { id, retry: false }]],
    ["Something else", () => ["fail", { id, retry: true }]],
  ]);
  dropCard(id);
  closed(`Trial ${id} is marked as failed.`);
}

function readingsForm(view, trial) {
  const { id } = trial;
  const setting = settingOf(trial);
  const actual = (axis) =>
    field(axis.context ? "context" : "params", axis.name, {
      label: `${axis.name} as set`,
      ...(axis.names ? { choices: axis.names, value: setting[axis.name] } : { placeholder: settingText(axis, setting[axis.name]) }),
    });
  const withdraw = async () => (await submit(form, "fail", { id, retry: true })) && closed(`Trial ${id} is withdrawn.`);
  const form = element(
    "form.writes",
    { novalidate: "", "aria-label": `Readings of trial ${id}` },
    element("div.fields", view.outputs.map((output) => field("readings", output.name, { placeholder: "reading, or none" }))),
    element(
      "details",
      element("summary", "Add a note, or a setting that differed"),
      element("div.fields", view.axes.map(actual), field("notes", "note", { label: "Note" })),
    ),
    formError(),
    element(
      "div.buttons",
      element("button.store", "Store readings"),
      button("button", "It failed…", () => askWhyItFailed(id)),
      button("button.withdraw", "Withdraw it", withdraw),
    ),
  );
  onSubmit(form, async () => {
    const content = { id, readings: typed(form, "readings") };
    for (const group of ["params", "context", "notes"]) {
      const values = typed(form, group, isEdited);
      if (Object.keys(values).length) content[group] = values;
    }
    if (await submit(form, "tell", content)) closed(`Trial ${id} is stored.`);
  });
  return form;
}

function dropCard(id) {
  cards.get(id)?.remove();
  cards.delete(id);
}

/** A card lives as long as its trial is pending, so that updates never wipe a half-typed form. */
function showCard(view, trial) {
  const shape = JSON.stringify([view.axes, view.outputs.map((output) => output.name), settingOf(trial)]);
  if (!cards.has(trial.id)) {
    cards.set(trial.id, element("article.trial", element("div.facts"), element("form")));
    byId("pending").append(cards.get(trial.id));
  }
  const card = cards.get(trial.id);
  if (card.dataset.shape !== shape) {
    // After an amendment the form has other fields. Those that remain keep their text.
    const form = readingsForm(view, trial);
    for (const old of inputsOf(card).filter(isEdited)) {
      const same = inputsOf(form).find(({ dataset }) => dataset.name === old.dataset.name && dataset.group === old.dataset.group);
      if (same) same.value = old.value;
    }
    card.lastChild.replaceWith(form);
    card.dataset.shape = shape;
  }
  card.classList.toggle("revoked", !trial.safe);
  card.querySelector(".store").classList.toggle("primary", trial.safe);
  card.querySelector(".withdraw").classList.toggle("primary", !trial.safe);
  fill(card.firstChild, facts(view, trial));
}

function showAskForm(view) {
  const form = byId("ask");
  const contexts = view.axes.filter((axis) => axis.context);
  const shape = JSON.stringify(contexts);
  if (form.dataset.shape !== shape) {
    const fields = contexts.map((axis) => field("context", axis.name, { label: `${axis.name} now`, choices: axis.names }));
    form.replaceChildren(element("div.fields", fields), formError(), element("button"));
    form.dataset.shape = shape;
  }
  form.lastChild.className = view.pending.length ? "quiet" : "primary";
  form.lastChild.textContent = view.pending.length ? "Suggest another, to run alongside" : "Suggest the next setting";
}

async function ask() {
  const context = typed(byId("ask"), "context");
  const trial = await submit(byId("ask"), "ask", Object.keys(context).length ? { context } : {});
  if (!trial) return;
  byId("receipt").textContent = "";
  cards.get(trial.id)?.querySelector("input").focus();
}

function showNext(view) {
  const waiting = new Set(view.pending.map((trial) => trial.id));
  for (const [id, card] of cards) {
    if (waiting.has(id)) continue;
    if (!inputsOf(card).some(isEdited)) dropCard(id);
    else {
      const notice = `Trial ${id} was closed elsewhere. What you typed is not stored.`;
      fill(card.firstChild, element("div.heading.warn", notice, button("button.quiet", "Dismiss", () => dropCard(id))));
    }
  }
  view.pending.filter((trial, at) => at < pendingShown || cards.has(trial.id)).forEach((trial) => showCard(view, trial));
  const unseen = view.pending.filter((trial) => !cards.has(trial.id)).length;
  Object.assign(byId("more-pending"), { hidden: !unseen, textContent: `Show ${count(unseen, "more pending trial")}` });
  byId("idle").hidden = waiting.size > 0;
  showAskForm(view);
}
