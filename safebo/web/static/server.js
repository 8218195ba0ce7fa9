// Requests to the server. A report has no server, and carries the same replies inside itself.
"use strict";

const report = byId("report") && JSON.parse(byId("report").textContent);

const FIRST_PATIENCE_MILLISECONDS = 15_000;
const RETRY_MILLISECONDS = 1000;

/** The server's own answer that it will not do something. */
class Refusal extends Error {
  constructor(status, reply) {
    super(reply.error);
    Object.assign(this, { status, field: reply.field });
  }
}

/** Any other error means that no answer came. That includes a proxy's page about the server. */
async function request(path, { headers, ...options } = {}) {
  const token = sessionStorage.getItem("token");
  const credentials = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(path, { ...options, headers: { ...headers, ...credentials } });
  if (reply.ok) return reply;
  const content = await reply.json();
  throw content.error ? new Refusal(reply.status, content) : new Error(reply.statusText);
}

const read = async (path, options) => (await request(path, options)).json();
const causeOf = (error) => (error instanceof Refusal ? error.message : "The server does not answer.");
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A hung request looks like a slow model, so one that takes too long is sent again, with more patience. */
async function readPatiently(path) {
  for (let patience = FIRST_PATIENCE_MILLISECONDS; ; patience *= 2) {
    try {
      return await read(path, { signal: AbortSignal.timeout(patience) });
    } catch (error) {
      if (error.name !== "TimeoutError" && error.name !== "AbortError") throw error;
    }
  }
}

const newKey = () => `page-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

/**
 * Repeats a change under one key until the server answers, so that it is stored once and its fate is known.
 * `onSilence` is called after each attempt that got no answer, and returns whether to go on.
 */
async function post(path, body, key, onSilence) {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  for (let patience = FIRST_PATIENCE_MILLISECONDS; ; ) {
    try {
      return await read(path, { method: "POST", headers, body, signal: AbortSignal.timeout(patience) });
    } catch (error) {
      if (error instanceof Refusal) throw error;
      if (error.name === "TimeoutError") patience *= 2;
      onSilence();
      await pause(RETRY_MILLISECONDS);
      if (!onSilence()) throw error;
    }
  }
}

/** The slice over the axes at two positions, in ascending order, or along one if they are the same. */
async function readSlice(first, second) {
  return report ? report.slices[`${first},${second}`] : readPatiently(`view/slice?first=${first}&second=${second}`);
}

async function downloadTrials(name) {
  const address = URL.createObjectURL(await (await request("api/export")).blob());
  element("a", { href: address, download: `${name.replace(/\.[^.]*$/, "")}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

/** What this browser remembers of one study. `storage` decides whether that outlives the tab. */
const recall = (storage, view, name, otherwise) => (!report && JSON.parse(storage.getItem(`${name} of ${view.identity}`))) || otherwise;
const remember = (storage, view, name, value) => report || storage.setItem(`${name} of ${view.identity}`, JSON.stringify(value));
