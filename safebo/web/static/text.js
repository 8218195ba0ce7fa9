// Elements, numbers and wording. The user's text only ever enters the page as a text node.
"use strict";

const byId = (id) => document.getElementById(id);

/** `element("p.hint.bad", "text", child)`. A plain object among the arguments sets attributes. */
function element(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const part of parts.flat(2)) {
    if (part instanceof Node || typeof part === "string") made.append(part);
    else if (part) for (const [name, value] of Object.entries(part)) made.setAttribute(name, value);
  }
  return made;
}

/** Leaves unchanged content alone, so that an update takes away neither the focus nor a selection. */
function fill(parent, ...children) {
  const fresh = [...element("div", ...children).childNodes];
  const same = (node, at) => node.isEqualNode(parent.childNodes[at]);
  if (fresh.length !== parent.childNodes.length || !fresh.every(same)) parent.replaceChildren(...fresh);
}

function button(selector, label, onClick) {
  const made = element(selector, { type: "button" }, label);
  made.addEventListener("click", onClick);
  return made;
}

/** A name is never looked up in the prototype: "constructor" is a fair name for a parameter. */
const own = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);

/** At least `digits` significant digits, all those before the point, and enough to show a step of `resolution`. */
function number(value, digits = 3, resolution = Infinity) {
  if (value === null || value === undefined) return "–";
  if (typeof value !== "number") return String(value);
  const step = Math.min(resolution || Infinity, Math.abs(value) < 1e12 ? 1 : Infinity);
  const needed = value ? Math.floor(Math.log10(Math.abs(value) / step)) + 1 : 0;
  const rounded = Number(value.toPrecision(Math.min(Math.max(digits, needed), 15)));
  const size = Math.abs(rounded);
  return size && (size < 1e-4 || size >= 1e12) ? rounded.toExponential() : String(rounded);
}

/** A number that is short enough to have been typed is shown as it was. */
const isShort = (value) => typeof value === "number" && Number(value.toPrecision(10)) === value;

/** A reading never rounds onto the limit that it breaks, or keeps. */
function readingText(output, value) {
  if (typeof value !== "number" || isShort(value)) return number(value, 12);
  const gaps = [output.at_least, output.at_most].filter((limit) => limit !== null).map((limit) => Math.abs(value - limit) / 10);
  return number(value, 5, Math.min(output.spread / 1000 || Infinity, ...gaps));
}

/** Rounded by less than a ten-thousandth of the range, which is finer than a person can set it. */
function settingText(axis, value) {
  if (axis.discrete || isShort(value)) return number(value, 15);
  return axis.log ? number(value, 5, (value * Math.log(axis.high / axis.low)) / 1e5) : number(value, 3, (axis.high - axis.low) / 1e5);
}

const outputText = (output, value) => number(value, 3, output.spread / 100);
const settingOf = (trial) => ({ ...trial.params, ...trial.context });
const isTrip = (trial) => trial.state === "failed" && !trial.retry;
const readingsOf = (trial) => ({ ...trial.unused_readings, ...trial.readings });
const marginOf = (output, value) => Math.min(value - (output.at_least ?? -Infinity), (output.at_most ?? Infinity) - value);

/** Whether a trial read an output beyond its limit. A failed one may have, even by an infinite amount. */
function breaks(trial, output) {
  const value = own(trial.readings, output.name) ?? own(trial.unused_readings, output.name) ?? NaN;
  const size = typeof value === "string" ? (value === "inf" ? 1 : -1) * Number.MAX_VALUE : value;
  return marginOf(output, size) < 0;
}

const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const clock = (time) => new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });

function settingList(selector, axes, setting) {
  const entry = (axis) => {
    const value = own(setting, axis.name);
    const name = element("dt", axis.name, axis.context ? " (context)" : "");
    return value !== undefined && element("div", name, element("dd", { title: value }, settingText(axis, value)));
  };
  return element(selector, axes.map(entry));
}

const riskText = (risk) => `${number(100 * risk, 6)}%`;

function chanceText(chance) {
  if (chance >= 0.01) return `${number(100 * chance, 2)}%`;
  return chance < 1e-6 ? "under 1 in a million" : `1 in ${Number((1 / chance).toPrecision(2)).toLocaleString("en")}`;
}

/** A bar from `from` to `to`, or a mark at `from`, as shares of its parent's width. */
function span(selector, from, to) {
  const percent = (share) => 100 * Math.min(Math.max(share, 0), 1);
  const made = element(selector);
  made.style.left = `${percent(from)}%`;
  if (to !== undefined) made.style.width = `${percent(to) - percent(from)}%`;
  return made;
}
