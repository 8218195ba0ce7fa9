// The pending trials, each with its predicted margins, and the form that asks for another.
"use strict";

const LIKELIEST_LIMITS = 3;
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

function standingOf(trial) {
  if (!trial.safe) return element("span.tag.bad", "Revoked: do not run");
  if (trial.harmed_before !== null) return element("span.tag.bad", `Went wrong in trial ${trial.harmed_before}`);
  if (trial.risk !== null && !trial.seed) return element("span.tag.warn", `Certified at a risk of ${riskText(trial.risk)}`);
  return element("span.tag.good", trial.seed ? "You vouched for it" : "Certified safe");
}

/** The limits that this trial is likeliest to break, or else those that were searched for. */
function likeliestFirst(view, trial, limited, rows) {
  const chance = (output) => own(trial.predicted, output.name)?.chance ?? 0;
  const ordered = byRank(limited).sort((a, b) => chance(b) - chance(a));
  const matches = found(view.outputs).filter((output) => limited.includes(output)).slice(0, FEW);
  return withRestFolded(`trial ${trial.id}`, "limit", ordered, matches.length ? matches : ordered.slice(0, LIKELIEST_LIMITS), rows);
}

function facts(view, trial) {
  const caution = "The last trial at this very setting failed or broke a limit. Check the machine before you run it again, or withdraw it.";
  // A revoked trial's predictions may leave out the very reading that revoked it, and would falsely reassure.
  const limited = trial.safe ? view.outputs.filter((output) => output.limit) : [];
  const rows = (outputs) => outputs.map((output) => limitRow(output, own(trial.predicted, output.name)));
  return [
    element("div.heading", element("h3", `Trial ${trial.id}`), standingOf(trial)),
    trial.safe && trial.harmed_before !== null && element("p.bad", caution),
    // Every parameter has to be set, so none is folded away.
    settingList(isLarge(view.axes) ? "dl.setting.dense" : "dl.setting", view.axes, settingOf(trial)),
    ...(isLarge(view.outputs) ? likeliestFirst(view, trial, limited, rows) : rows(limited)),
  ];
}

/** Several settings at once, such as the wells of a plate, of which some parameters may have to be the same. */
function batchFields(parameters) {
  const shared = (axis) => element("label.check", element("input", { type: "checkbox", name: "same", value: axis.name }), axis.name);
  return element(
    "details",
    element("summary", "Several at once"),
    element("div.fields", field("batch", "count", { label: "How many", placeholder: "1" })),
    element("fieldset.checks", element("legend", "The same in all of them"), parameters.map(shared)),
  );
}

function showAskForm(view) {
  const form = byId("ask");
  const contexts = view.axes.filter((axis) => axis.context);
  const parameters = view.axes.filter((axis) => !axis.context && axis.varies);
  const shape = JSON.stringify([contexts, parameters.map((axis) => axis.name)]);
  if (form.dataset.shape !== shape) {
    // A named context starts with no value, since any default would pass for the operator's own choice.
    const entry = (axis) => field("context", axis.name, { label: `${axis.name} now`, choices: axis.names, placeholder: axis.names ? "choose…" : "" });
    form.replaceChildren(element("div.fields", contexts.map(entry)), batchFields(parameters), formError(), element("button"));
    applyDraft(form, recall(sessionStorage, view, "context", []));
    form.dataset.shape = shape;
  }
  form.lastChild.className = view.pending.length ? "quiet" : "primary";
  form.lastChild.textContent = view.pending.length ? "Suggest another, to run alongside" : "Suggest the next setting";
  // One step is enough until its readings are in.
  const risk = view.pending.some((trial) => trial.risk !== null) ? null : view.risk_of_a_step;
  Object.assign(byId("step"), { hidden: risk === null, textContent: risk === null ? "" : `Take one step at a risk of ${riskText(risk)}…` });
}

async function confirmStep(risk) {
  const texts = [
    `No new setting can be certified at the study's own risk. This one trial may have a chance of up to ${riskText(risk)} of breaking a limit.`,
    "Later trials keep the study's own risk. The history records this step.",
  ];
  if (await confirmed(`Take one step at a risk of ${riskText(risk)}?`, texts, "Yes, suggest that step")) ask({ risk });
}

async function ask(more = {}) {
  const form = byId("ask");
  // A step at another risk is one trial, as its dialog says.
  const batch = more.risk ? {} : typed(form, "batch");
  if ("count" in batch) batch.same = new FormData(form).getAll("same");
  const [trial] = [await submit(form, "ask", { ...typedGroups(form, ["context"]), ...batch, ...more })].flat();
  if (!trial) return;
  showReceipt("", trial);
  focusUnlessElsewhere(byId("ask"), cards.get(trial.id)?.querySelector("input"));
}

function showNext(view) {
  showCards(view, pendingShown);
  const unseen = view.pending.filter((trial) => !cards.has(trial.id)).length;
  Object.assign(byId("more-pending"), { hidden: !unseen, textContent: `Show ${count(unseen, "more pending trial")}` });
  byId("idle").hidden = view.pending.length > 0;
  showAskForm(view);
}
