// Requests to the server. A report has no server, and carries the same replies inside itself.
"use strict";

const report = byId("report") && JSON.parse(byId("report").textContent);

class Refusal extends Error {
  constructor(status, reply) {
    super(reply.error);
    Object.assign(this, { status, field: reply.field });
  }
}

async function request(path, { headers, ...options } = {}) {
  const token = sessionStorage.getItem("token");
  const credentials = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(path, { ...options, headers: { ...headers, ...credentials } });
  if (!reply.ok) throw new Refusal(reply.status, await reply.json());
  return reply;
}

const read = async (path, options) => (await request(path, options)).json();

let unanswered = null;

/** Pressing a button again after a lost reply repeats the key, so that nothing is stored twice. */
async function post(action, content) {
  const body = JSON.stringify(content);
  if (unanswered?.action !== action || unanswered.body !== body) {
    unanswered = { action, body, key: `page-${crypto.getRandomValues(new Uint32Array(4)).join("-")}` };
  }
  const headers = { "Content-Type": "application/json", "Idempotency-Key": unanswered.key };
  try {
    const reply = await read(`api/${action}`, { method: "POST", headers, body });
    unanswered = null;
    return reply;
  } catch (error) {
    if (error instanceof Refusal) throw error;
    throw new Error("The server did not answer. Press the button again: nothing will be stored twice.");
  }
}

/** The slice over the axes at two positions, in ascending order, or along one if they are the same. */
async function readSlice(first, second) {
  return report ? report.slices[`${first},${second}`] : read(`view/slice?first=${first}&second=${second}`);
}

async function downloadTrials(name) {
  const address = URL.createObjectURL(await (await request("api/export")).blob());
  element("a", { href: address, download: `${name.replace(/\.[^.]*$/, "")}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}
