// A large study shows the limits that bind and the parameters that matter. The rest are folded, or found by name.
"use strict";

const FEW = 12; // As in problem/values.py. study/prominence.py orders the outputs and the axes.
const unfolded = new Set();

const isLarge = (items) => items.some((item) => !item.leading);
const byRank = (items) => [...items].sort((a, b) => a.rank - b.rank);
const sought = (input) => input.value.toLowerCase().split(",").map((text) => text.trim()).filter(Boolean);

/** A whole name finds only itself, so that "g3" does not bring "g30". Any other text finds the names that hold it. */
function matcher(texts, names) {
  const lower = names.map((name) => name.toLowerCase());
  const tests = texts.map((text) => (lower.includes(text) ? (name) => name === text : (name) => name.includes(text)));
  return (name) => tests.some((test) => test(name.toLowerCase()));
}

/** Of the outputs or the axes, those that the search box asks for. */
function found(items) {
  const matches = matcher(isLarge(items) ? sought(byId("find")) : [], items.map((item) => item.name));
  return byRank(items).filter((item) => matches(item.name));
}

/** Those that get a chart, a column or a row of their own. */
function featured(items) {
  const matches = found(items).slice(0, FEW);
  if (!matches.length) return byRank(items).filter((item) => item.leading);
  return [...new Set([...items.filter((item) => item.direction), ...matches])];
}

/** An alarm or an event lists a trial's values in brackets. A long list would bury the news, and the table has it. */
const briefly = (text) => text.replace(/ \([^()]*\)/g, (list) => (list.split(" = ").length > FEW + 1 ? "" : list));

/** It stays open when the page is updated. `key` tells it from other folds. */
function folded(key, summary, ...content) {
  const details = element("details", unfolded.has(key) && { open: "" }, element("summary", summary), ...content);
  details.addEventListener("toggle", () => unfolded[details.open ? "add" : "delete"](key));
  return details;
}

/** `rows(shown)`, and in a fold the rows of all the other items. */
function withRestFolded(key, noun, items, shown, rows) {
  const rest = items.filter((item) => !shown.includes(item));
  return [rows(shown), rest.length > 0 && folded(key, count(rest.length, `more ${noun}`), element("div.scroll.tall", rows(rest)))];
}

/** For a form with many fields, a box that hides those whose labels do not match. What they hold is kept. */
function fieldFinder(fields) {
  if (fields <= 2 * FEW) return null;
  const input = element("input.find", { type: "search", placeholder: "Find a field", "aria-label": "Find a field" });
  input.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  input.addEventListener("input", () => {
    const texts = sought(input);
    const inputs = inputsOf(input.form).filter(({ labels }) => labels?.length);
    const matches = matcher(texts, inputs.map(({ labels }) => labels[0].textContent));
    for (const each of inputs) {
      each.parentElement.hidden = texts.length > 0 && !matches(each.labels[0].textContent);
      if (texts.length > 0 && !each.parentElement.hidden) each.closest(".list details")?.setAttribute("open", "");
    }
  });
  return input;
}

function showFinder(view) {
  const part = (items, noun, leading) => {
    if (!isLarge(items)) return null;
    const [matches, all] = [found(items).length, count(items.length, noun)];
    if (matches) return `${matches > FEW ? `the first ${FEW} of ` : ""}${matches} found among ${all}`;
    return `of ${all}, ${view.status.complete ? leading : "the first few"}`;
  };
  const parts = [
    part(view.outputs, "output", "the limits with the least room at the best setting"),
    part(view.axes, "parameter", "those with the largest effects"),
  ].filter(Boolean);
  const isMissed = sought(byId("find")).length > 0 && !found(view.outputs).length && !found(view.axes).length;
  byId("finder").hidden = !parts.length;
  fill(byId("found"), isMissed && element("strong.warn", "No other name matches. "), `Shown: ${parts.join("; ")}.`);
}
