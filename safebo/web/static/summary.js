// The top of the page: the status, the best setting, and violations against the budget.
"use strict";

const STATES = { progressing: "Progressing", converged: "Converged", stuck: "Stuck" };

function showState(view) {
  const { state } = view.status;
  // A remark on a stated prior ends in a long list of numbers, which is folded away.
  const [reason, ...remarks] = view.status.reason.split(/ (?=The (?:readings make the )?prior of )/);
  const fold = (remark) => folded(remark.split(": ")[0], remark.split(": ")[0], element("p.hint", remark));
  const isNew = state === "progressing" && !view.status.complete;
  byId("state").classList.toggle("attention", state === "stuck");
  fill(
    byId("state"),
    element("h2", "Status"),
    element(`p.figure${{ stuck: ".warn", converged: ".good" }[state] ?? ""}`, isNew ? "Ready to start" : STATES[state]),
    element("p", reason),
    view.hindrance !== "" && element("p", element("strong", "Held back by: "), view.hindrance),
    remarks.length > FEW ? folded("remarks", `${count(remarks.length, "remark")} on stated priors`, remarks.map(fold)) : remarks.map(fold),
    isNew && element("p.hint", "It starts from a setting that you vouched for, and moves only where readings show room."),
  );
}

function comparison(view, objective) {
  const first = view.trials.find((trial) => own(trial.readings, objective.name) != null);
  if (!first || view.status.complete < 2) return "";
  return ` The first trial read ${outputText(objective, first.readings[objective.name])}.`;
}

/** How far the best setting is expected to lie inside each limit, and how far at the least. */
function bestMargins(view, { mean, lower, upper }) {
  const line = (output) => {
    const [expected, ...ends] = [mean, lower, upper].map((table) => own(table, output.name));
    const least = ends.includes(null) ? null : Math.min(...ends.map((end) => marginOf(output, end)));
    return element(
      "p.heading.margin",
      element("span", output.name, " ", element("small", output.limit)),
      element(least < 0 ? "span.bad" : "span", "margin ", element("strong", number(marginOf(output, expected), 2)), " ", element("small", `at worst ${number(least, 2)}`)),
    );
  };
  const limited = (outputs) => outputs.filter((output) => output.limit);
  return withRestFolded("margins", "limit", limited(byRank(view.outputs)), limited(featured(view.outputs)), (outputs) => outputs.map(line));
}

const certifiedText = ({ certified }) => (certified ? "Certified safe." : element("strong.warn", "Not certified: the readings do not show that it is safe."));

function showBest(view) {
  if (hasFront(view)) return showFrontTile(view);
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
    withRestFolded("best", "parameter", view.axes, featured(view.axes), (axes) => settingList("dl.chips", axes, settingOf(best))),
    bestMargins(view, best),
    element(
      "p.hint",
      certifiedText(best),
      comparison(view, objective),
    ),
  );
}

function showHarm(view) {
  const { violations, surprises, complete, violations_left: left } = view.status;
  const trips = view.trials.filter(isTrip).length;
  const beyond = view.trials.filter((trial) => view.outputs.some((output) => breaks(trial, output))).length;
  const withdrawn = view.status.failed.length - trips;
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
    element("p.hint", `${count(complete, "trial")} read, ${beyond} beyond a limit`),
    element("p.hint", `${trips} failed, ${withdrawn ? `${withdrawn} withdrawn, ` : ""}${count(surprises.length, "surprise")}`),
  );
}
