// A large study shows the limits that bind and the parameters that matter. The rest are folded, or found by name.
"use strict";

const FEW = 12; // As in study/prominence.py, which orders the outputs and the axes.
const unfolded = new Set();

const isLarge = (items) => items.some((item) => !item.leading);
const byRank = (items) => [...items].sort((a, b) => a.rank - b.rank);
const sought = (input) => input.value.toLowerCase().split(",").map((text) => text.trim()).filter(Boolean);
const isSought = (name, texts) => texts.some((text) => name.toLowerCase().includes(text));

/** Of the outputs or the axes, those whose names hold a text in the search box. A whole name comes first. */
function found(items) {
  const texts = isLarge(items) ? sought(byId("find")) : [];
  const isWhole = (item) => texts.includes(item.name.toLowerCase());
  return byRank(items).filter((item) => isSought(item.name, texts)).sort((a, b) => isWhole(b) - isWhole(a));
}

/** Those that get a chart, a column or a row of their own. */
function featured(items) {
  const matches = found(items).slice(0, FEW);
  if (!matches.length) return byRank(items).filter((item) => item.leading);
  return [...new Set([...items.filter((item) => item.direction), ...matches])];
}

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
    for (const each of inputsOf(input.form).filter(({ labels }) => labels?.length)) {
      each.parentElement.hidden = texts.length > 0 && !isSought(each.labels[0].textContent, texts);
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
