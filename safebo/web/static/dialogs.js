// Dialogs. Enter stores what was typed into one, but never confirms what lifts a safeguard or drops a trial.
"use strict";

/** Resolves with whatever `done` is given, or with null if the dialog is cancelled. */
function showDialog(title, content, makeButtons) {
  const heading = element("h3", { id: `dialog-title-${fieldsMade++}` }, title);
  const form = element("form", { novalidate: "" }, heading, content, formError());
  const dialog = element("dialog", { "aria-labelledby": heading.id }, form);
  return new Promise((resolve) => {
    const done = (result) => {
      resolve(result);
      dialog.close();
    };
    const cancel = button("button", "Cancel", () => dialog.close());
    dialog.addEventListener("close", () => {
      form.dataset.cancelled = "true";
      if (form.ariaBusy === "true") showReceipt("That was already sent, and may be stored. The history shows whether it is.");
      dialog.remove();
      resolve(null);
    });
    dialog.addEventListener("cancel", async (event) => {
      if (!draftOf(form).length || form.ariaBusy === "true") return;
      event.preventDefault();
      if (await confirmDropping()) dialog.close();
    });
    // The second click of a double click was meant for whatever opened the dialog.
    dialog.addEventListener("click", (event) => {
      if (event.detail < 2 || event.target.tagName !== "BUTTON") return;
      event.preventDefault();
      event.stopPropagation();
    }, { capture: true });
    form.append(element("div.buttons", makeButtons(form, done), cancel));
    if (!inputsOf(form).length) cancel.autofocus = true;
    document.body.append(dialog);
    dialog.showModal();
  });
}

const paragraphs = (texts) => texts.filter(Boolean).map((text) => (typeof text === "string" ? element("p", text) : text));

/** Resolves to the value of the choice that was clicked, or to null. `choices` are [label, value]. */
function choose(title, texts, choices) {
  return showDialog(title, paragraphs(texts), (_, done) => choices.map(([label, value]) => button("button", label, () => done(value))));
}

const confirmed = (title, texts, label) => choose(title, texts, [[label, true]]);
const confirmDropping = () => confirmed("Drop what you typed?", ["It is not stored anywhere."], "Drop it");

/** A dialog's fields are locked while they are stored, since the dialog closes with the reply. */
async function sendFrom(form, done, route, content) {
  if (form.ariaBusy === "true") return;
  const lock = (isLocked) => inputsOf(form).forEach((input) => (input[input.tagName === "SELECT" ? "disabled" : "readOnly"] = isLocked));
  lock(true);
  const reply = await submit(form, route, content);
  lock(false);
  if (reply) done(reply);
}

/** Asks before a request that needs no typing, and reports it under `receipt`. Resolves to the reply, or to null. */
async function confirmRequest(title, texts, label, [route, content], receipt) {
  const reply = await showDialog(title, paragraphs(texts), (form, done) => button("button", label, () => sendFrom(form, done, route, content)));
  if (reply) showReceipt(receipt, reply);
  return reply;
}

/**
 * A dialog with fields. `makeRequest(form)` gives [route, body], or a sentence on why there is none, or null if the
 * user thought better of it. `extra(done)` gives more buttons.
 */
async function openForm(title, content, label, makeRequest, { receipt, draft = [], extra = () => [] }) {
  const reply = await showDialog(title, content, (form, done) => {
    applyDraft(form, draft);
    onSubmit(form, async () => {
      const made = form.ariaBusy === "true" ? null : await makeRequest(form);
      if (typeof made === "string") showRefusal(form, { message: made });
      else if (made) sendFrom(form, done, ...made);
    });
    return [element("button.primary", label), ...extra(done)];
  });
  if (reply) showReceipt(receipt, reply);
  return reply;
}

// A reload keeps the readings' forms, but would close a dialog.
addEventListener("beforeunload", (event) => {
  if ([...document.querySelectorAll("dialog")].some((dialog) => draftOf(dialog).length)) event.preventDefault();
});
