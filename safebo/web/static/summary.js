// The top of the page: alarms, the state, the best setting, and violations against the budget.
"use strict";

const STATES = { progressing: "Progressing", converged: "Converged", stuck: "Stuck" };
const ALARMS = {
  violation: ["bad", "A limit was broken"],
  change: ["bad", "The machine has changed"],
  surprise: ["warn", "A surprising reading"],
  trip: ["warn", "A trial failed"],
};
const ALARMS_SHOWN = 2;

const isTrip = (trial) => trial.state === "failed" && !trial.retry;

function showState(view) {
  const { state } = view.status;
  // A remark on a stated prior ends in a long list of numbers, which is folded away.
  const [reason, ...remarks] = view.status.reason.split(/ (?=The (?:readings make the )?prior of )/);
  const folded = (remark) => element("details", element("summary", remark.split(": ")[0]), element("p.hint", remark));
  const isNew = state === "progressing" && !view.status.complete;
  byId("state").classList.toggle("attention", state === "stuck");
  fill(
    byId("state"),
    element("h2", "State"),
    element(`p.figure${{ stuck: ".warn", converged: ".good" }[state] ?? ""}`, isNew ? "Ready to start" : STATES[state]),
    element("p", reason),
    remarks.map(folded),
    isNew && element("p.hint", "It starts from a setting that you vouched for, and moves only where readings show room."),
  );
}

function comparison(view, objective) {
  const first = view.trials.find((trial) => own(trial.readings, objective.name) != null);
  if (!first || view.status.complete < 2) return "";
  return ` The first trial read ${outputText(objective, first.readings[objective.name])}.`;
}

function showBest(view) {
  const best = view.status.complete ? view.status.best : null;
  const objective = view.outputs.find((output) => output.direction);
  const heading = element("h2", "Best setting so far");
  if (!best) {
    const cause = !objective
      ? "This study has no objective: it maps the safe settings."
      : view.status.complete ? "No setting is known to be safe." : "There are no readings yet.";
    return fill(byId("best"), heading, element("p.figure", "–"), element("p.hint", cause));
  }
  const aim = `expected ${objective.name}, ${objective.direction > 0 ? "higher" : "lower"} is better`;
  fill(
    byId("best"),
    heading,
    element("p.figure", outputText(objective, best.value), " ", element("small", aim)),
    settingList("dl.chips", view, settingOf(best)),
    element(
      "p.hint",
      best.certified ? "Certified safe." : element("strong.warn", "Not certified: the readings do not show that it is safe."),
      comparison(view, objective),
    ),
  );
}

function showHarm(view) {
  const { violations, failed, surprises, complete, violations_left: left } = view.status;
  const trips = view.trials.filter(isTrip).length;
  const [spent, allowed] = [violations.length + trips, view.max_violations];
  const [hasBudget, isGone] = [allowed !== null, left === 0];
  byId("harm").classList.toggle("attention", isGone && spent > 0);
  fill(
    byId("harm"),
    element("h2", "Violations and trips"),
    element(
      "p.figure",
      element(spent ? "span.bad" : "span", String(spent)),
      " ",
      element("small", hasBudget ? `of ${allowed} allowed` : "with no budget set"),
    ),
    hasBudget && element("div.meter", span("div", 0, isGone ? 1 : 1 - left / allowed)),
    isGone && element("p.warn", "The budget is spent. Only proven settings are offered."),
    element("p.hint", `${count(complete, "trial")} read, ${violations.length} beyond a limit`),
    element("p.hint", `${failed.length} failed, ${count(surprises.length, "surprise")}`),
  );
}

/** A failure that bars its setting spends the budget, so whoever watches should hear of it too. */
function tripAlarms(view) {
  const tripped = new Set(view.trials.filter(isTrip).map((trial) => trial.id));
  const closings = view.history.filter((entry) => !entry.undone && entry.kind !== "ask");
  return closings.flatMap(({ number: event, time, trials }) => {
    const ids = trials.filter((id) => tripped.has(id));
    const message = `Trial ${ids.join(", ")} gave no usable reading, so the study keeps away from there.`;
    return ids.length ? [{ kind: "trip", event, time, message }] : [];
  });
}

/** Acknowledging hides alarms in this browser alone, and changes nothing in the study. */
function showAlarms(view) {
  const key = `acknowledged ${view.identity}`;
  const seen = report ? 0 : Number(localStorage.getItem(key));
  const fresh = [...view.alarms, ...tripAlarms(view)].filter((alarm) => alarm.event > seen).sort((a, b) => b.event - a.event);
  const acknowledge = () => {
    localStorage.setItem(key, fresh[0].event);
    showAlarms(view);
  };
  const banner = (tone, title, message, ...rest) =>
    element(`div.banner.${tone}`, element("div", element("strong", title), element("p", message)), rest);
  const revoked = view.pending.filter((trial) => !trial.safe).map((trial) => trial.id);
  const earlier = fresh.length - ALARMS_SHOWN;
  fill(
    byId("alarms"),
    revoked.length > 0 &&
      banner("bad", `Do not run trial ${revoked.join(", ")}`, "It was safe when it was suggested, and is no longer known to be."),
    fresh.slice(0, ALARMS_SHOWN).map((alarm, at) => {
      const [tone, title] = ALARMS[alarm.kind] ?? ["warn", "Warning"];
      const label = fresh.length > 1 ? `Acknowledge all ${fresh.length}` : "Acknowledge";
      const action = !report && at === 0 && button("button", label, acknowledge);
      if (action) action.dataset.event = alarm.event; // A newer alarm then gets a button of its own.
      return banner(tone, [title, " ", element("small", clock(alarm.time))], capitalized(alarm.message.replace(`${title}: `, "")), action);
    }),
    earlier > 0 && element("p.hint", `And ${count(earlier, "earlier alarm")}: see the trials and the history.`),
  );
  const flag = fresh.length || revoked.length ? "⚠ " : "";
  document.title = `${flag}${view.name}: ${view.status.state}`;
}

function confirmChange() {
  const effect =
    "After a repair, a new part or a new load, earlier readings no longer show what is safe. The study will " +
    "revoke its pending trials and earn its safe settings again. It keeps every reading.";
  openDialog("Has the machine changed?", element("p", effect), [["Yes, it has changed", () => ["change", {}]]]);
}

function vouchForSetting(view) {
  const entry = (axis) =>
    field("seed", axis.name, { choices: axis.names, placeholder: `${number(axis.low, 12)} to ${number(axis.high, 12)}` });
  const content = [
    element("p", "The study takes your word that this setting is safe, suggests it next, and can explore from there."),
    element("div.fields", view.axes.map(entry)),
    view.axes.some((axis) => axis.context) && element("p.hint", "Leave a context empty to vouch for all its values."),
  ];
  openDialog("Add a safe setting", content, [["I vouch for it", (form) => ["add", { seed: typed(form, "seed") }]]]);
}
