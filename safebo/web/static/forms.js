// Forms leave the judging to the server, show its sentence beside the field, and keep what was typed.
"use strict";

const NO_ANSWER = "The server has not answered, so this may or may not be stored. The page keeps asking, and nothing will be stored twice.";
let fieldsMade = 0;

/**
 * A field for `name`, in one `group` of the request. `choices` makes it a menu, whose `placeholder` is one more
 * entry that stands for no choice.
 */
function field(group, name, { label = name, value, placeholder = "", choices = null, texts = choices } = {}) {
  const id = `field-${fieldsMade++}`;
  const option = (choice, at) => element("option", { value: JSON.stringify(choice) }, String(texts[at]));
  const input = choices
    ? element("select", placeholder && element("option", { value: "" }, placeholder), choices.map(option))
    : element("input", { type: "text", autocomplete: "off", spellcheck: "false", placeholder });
  if (value !== undefined) input.value = choices ? JSON.stringify(value) : value;
  Object.assign(input.dataset, { group, name, initial: input.value });
  Object.assign(input, { id }).setAttribute("aria-describedby", `${id}-error`);
  const error = element("span.error", { id: `${id}-error`, role: "alert" });
  return element("div.field", element("label", { for: id }, label), input, error);
}

const groupOf = (axis) => (axis.context ? "context" : "params");
const inputsOf = (form) => [...form.querySelectorAll("[data-group]")];
const isEdited = (input) => input.value !== input.dataset.initial;

/** Anything but a plain number goes as text, so that "1,234" is refused and never guessed at. */
function typedValue(input) {
  const text = input.value.trim();
  if (!text) return null;
  if (input.tagName === "SELECT") return JSON.parse(text);
  if (input.dataset.group === "notes") return text;
  if (!input.dataset.size) return numberIn(text);
  // Among spaces, a comma without one may be a decimal mark, and so separates nothing.
  const list = text.replace(/^\[\s*|\s*\]$/g, "");
  const values = list.split(/[\s;]/.test(list) ? /\s*;\s*|,?\s+/ : ",").map(numberIn);
  return values.length === 1 && values[0] === null ? Array(Number(input.dataset.size)).fill(null) : values;
}

function numberIn(text) {
  if (/^(none|null)$/i.test(text)) return null;
  const value = Number(text.replace("−", "-"));
  return /^[-−+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(text) && Number.isFinite(value) ? value : text;
}

const isFilled = (input) => input.value.trim() !== "";

/** By name, the values of those of a group's fields that pass `wanted`. An empty one is null. */
function typed(form, group, wanted = isFilled) {
  const inputs = inputsOf(form).filter((input) => input.dataset.group === group && wanted(input));
  const names = new Set(inputs.map((input) => input.dataset.name));
  const entries = (input) => {
    const [{ name, size }, value] = [input.dataset, typedValue(input)];
    const elements = size && value?.map((each, at) => [`${name}[${at}]`, each]);
    // A list of the wrong length, or with an element that is typed twice, goes as it is and is refused.
    return size && elements?.length === Number(size) && !elements.some(([each]) => names.has(each)) ? elements : [[name, value]];
  };
  return Object.fromEntries(inputs.flatMap(entries));
}

/** The same for several groups, without those that have no such field. */
function typedGroups(form, groups, wanted) {
  return Object.fromEntries(groups.map((group) => [group, typed(form, group, wanted)]).filter(([, values]) => Object.keys(values).length));
}

/** A draft lists a form's edits as [group, name, text], so that they can outlive the form. */
const draftOf = (form) => inputsOf(form).filter(isEdited).map(({ dataset, value }) => [dataset.group, dataset.name, value]);

function applyDraft(form, draft) {
  for (const [group, name, text] of draft) {
    const input = inputsOf(form).find(({ dataset }) => dataset.group === group && dataset.name === name);
    if (!input) continue;
    input.value = text;
    if (isEdited(input)) input.closest("details")?.setAttribute("open", "");
  }
}

const formError = () => element("p.error.whole", { role: "alert" });

function clearErrors(parent, which = ".error") {
  for (const error of parent.querySelectorAll(which)) {
    error.textContent = "";
    error.previousElementSibling?.removeAttribute("aria-invalid");
  }
}

function showRefusal(form, { message, field: name }) {
  if (!form.isConnected) return fill(byId("receipt"), element("strong.bad", message));
  const named = inputsOf(form).filter((each) => each.dataset.name === name);
  const input = named.find(isEdited) ?? named[0];
  (input ? input.nextElementSibling : form.querySelector(".error.whole")).textContent = message;
  input?.closest("details")?.setAttribute("open", "");
  input?.parentElement.removeAttribute("hidden");
  input?.setAttribute("aria-invalid", "true");
  return input?.focus();
}

/** Send a form's request, and give the reply, or null if there is a refusal on show. */
async function submit(form, route, content) {
  if (form.ariaBusy === "true") return null;
  form.ariaBusy = "true";
  clearErrors(form);
  const [path, body] = [route.includes("/") ? route : `api/${route}`, JSON.stringify(content)];
  // After a fault in the server the change may be stored, so the same one keeps its key until the study moves on.
  const attempt = () => `${view.revision} ${path} ${body}`;
  const key = form.doubtful?.attempt === attempt() ? form.doubtful.key : newKey();
  form.doubtful = null;
  const keepAsking = () => {
    form.querySelector(".error.whole").textContent = NO_ANSWER;
    return !form.dataset.cancelled;
  };
  try {
    const reply = await post(path, body, key, keepAsking);
    clearErrors(form);
    await caughtUp();
    return reply;
  } catch (error) {
    if (!(error instanceof Refusal)) return null;
    if (error.status >= 500) {
      await caughtUp();
      form.doubtful = { attempt: attempt(), key };
    }
    clearErrors(form);
    showRefusal(form, error);
    return null;
  } finally {
    form.ariaBusy = "false";
  }
}

function onSubmit(form, handle) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
  form.addEventListener("input", ({ target }) => {
    if (form.ariaBusy === "true") return;
    clearErrors(target.parentElement);
    clearErrors(form, ".error.whole");
  });
}

/** Says what an action has stored, and which alarms it raised. */
function showReceipt(text, reply) {
  const titles = [...new Set((reply?.warnings ?? []).map((warning) => alarmTitle(warning.kind)))];
  fill(byId("receipt"), text, titles.length > 0 && element("strong.bad", ` ${titles.join(". ")}: see the alarms.`));
}
