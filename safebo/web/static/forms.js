// Forms leave the judging to the server, show its sentence beside the field, and keep what was typed.
"use strict";

let fieldsMade = 0;

/** A field for `name`, in one `group` of the request. `choices` makes it a menu. */
function field(group, name, { label = name, value = "", placeholder = "", choices = null } = {}) {
  const id = `field-${fieldsMade++}`;
  const input = choices
    ? element("select", choices.map((choice) => element("option", { value: JSON.stringify(choice) }, String(choice))))
    : element("input", { type: "text", autocomplete: "off", spellcheck: "false", placeholder });
  if (!choices || value !== "") input.value = choices ? JSON.stringify(value) : value;
  Object.assign(input.dataset, { group, name, initial: input.value });
  Object.assign(input, { id }).setAttribute("aria-describedby", `${id}-error`);
  const error = element("span.error", { id: `${id}-error`, role: "alert" });
  return element("div.field", element("label", { for: id }, label), input, error);
}

const inputsOf = (form) => [...form.querySelectorAll("[data-group]")];
const isEdited = (input) => input.value !== input.dataset.initial;

/** Anything but a plain number goes as text, so that "1,234" is refused and never guessed at. */
function typedValue(input) {
  const text = input.value.trim();
  if (input.tagName === "SELECT") return JSON.parse(text);
  if (input.dataset.group === "notes") return text;
  if (/^(none|null)$/i.test(text)) return null;
  const value = Number(text.replace("−", "-"));
  return /^[-−+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(text) && Number.isFinite(value) ? value : text;
}

/** By name, the values of a group's fields that are filled in and pass `wanted`. */
function typed(form, group, wanted = () => true) {
  const filled = (input) => input.dataset.group === group && input.value.trim() && wanted(input);
  return Object.fromEntries(inputsOf(form).filter(filled).map((input) => [input.dataset.name, typedValue(input)]));
}

const formError = () => element("p.error.whole", { role: "alert" });

function showRefusal(form, error) {
  const input = inputsOf(form).find((each) => each.dataset.name === error.field);
  (input ? input.nextElementSibling : form.querySelector(".error.whole")).textContent = error.message;
  if (!input) return;
  input.closest("details")?.setAttribute("open", "");
  input.setAttribute("aria-invalid", "true");
  input.focus();
}

/** Send a form's request, and give the reply, or null if there is a refusal on show. */
async function submit(form, action, content) {
  if (form.ariaBusy === "true") return null;
  form.ariaBusy = "true";
  for (const error of form.querySelectorAll(".error")) error.textContent = "";
  for (const input of inputsOf(form)) input.removeAttribute("aria-invalid");
  try {
    const reply = await post(action, content);
    for (const input of inputsOf(form)) input.dataset.initial = input.value;
    await refresh();
    return reply;
  } catch (error) {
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
}

/** `actions` are [label, form => [route, body]]. Enter takes the first. Resolves to the reply, if any. */
function openDialog(title, content, actions) {
  const dialog = byId("dialog");
  const form = element("form", { novalidate: "" }, element("h3", { id: "dialog-title" }, title), content, formError());
  return new Promise((resolve) => {
    const run = async (makeRequest) => {
      const reply = await submit(form, ...makeRequest(form));
      if (!reply) return;
      dialog.close();
      resolve(reply);
    };
    const [[label, first], ...others] = actions;
    onSubmit(form, () => run(first));
    const rest = others.map(([text, makeRequest]) => button("button", text, () => run(makeRequest)));
    const cancel = button("button", "Cancel", () => dialog.close());
    form.append(element("div.buttons", element("button.primary", label), rest, cancel));
    dialog.replaceChildren(form);
    dialog.showModal();
  });
}
