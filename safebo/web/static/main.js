// Wires the parts together, and keeps the page up with the study.
"use strict";

const POLL_MILLISECONDS = 700;
const PATIENCE_MILLISECONDS = 5000;
let view = null;
let drawing = 0;
// The server's stamp changes with the study. The page is live while that of its view is the latest one.
const link = { latest: null, shown: null, behindSince: null, pollError: null, viewError: null, polls: 0, heard: 0, fetching: null };

/** Charts are drawn a little later than the text, and maps have to be fetched first. */
async function showCharts(...parts) {
  byId("slices").ariaBusy = String(++drawing > 0);
  await Promise.all(parts.map((part) => part(view)));
  byId("slices").ariaBusy = String(--drawing > 0);
}

function show() {
  byId("loading").hidden = byId("sign-in").hidden = true;
  document.querySelector("main").hidden = false;
  document.body.classList.add("loaded");
  byId("name").textContent = view.name;
  for (const part of [showAlarms, showFinder, showState, showBest, showHarm, showNext, showTrials, showSources, showLearned, showSpecification, showHistory]) {
    part(view);
  }
  showCharts(showTrends, showFront, showMaps);
}

function setLink(state, text, trouble = "") {
  Object.assign(byId("link"), { className: `link ${state}`, textContent: text });
  byId("trouble").hidden = !trouble;
  fill(byId("trouble"), trouble);
  document.body.classList.toggle("stale", Boolean(trouble));
}

function showSignIn() {
  if (!byId("sign-in").hidden) return;
  byId("loading").hidden = document.querySelector("main").hidden = true;
  byId("sign-in").hidden = false;
  byId("sign-in").elements.token.focus();
  link.shown = null;
  setLink("", "Locked");
}

function showLink() {
  const error = link.pollError ?? link.viewError;
  const isLate = link.behindSince !== null && Date.now() - link.behindSince > PATIENCE_MILLISECONDS;
  if (error?.status === 401) showSignIn();
  else if (error) setLink("lost", "Not live", `${causeOf(error)} What you see may be out of date.`);
  else if (isLate && view) setLink("lost", "Updating…", "The study has changed, and this page is catching up.");
  else if (link.shown === link.latest) setLink("live", `Live, ${new Date().toLocaleTimeString()}`);
  else setLink("", view ? "Updating…" : "Connecting…");
}

/** One request at a time, so that an older view never replaces a newer one. */
async function fetchView() {
  const [stamp, seen] = [link.latest, newestSeen()];
  try {
    const fresh = await readPatiently("view/overview");
    // Another study under the same address has none of this one's trials.
    if (view && fresh.identity !== view.identity) location.reload();
    // Why nothing could be suggested may no longer be true.
    if (fresh.revision !== view?.revision && byId("ask").ariaBusy !== "true") clearErrors(byId("ask"), ".error.whole");
    view = fresh;
    noticeRestoring(view, seen);
    show();
    Object.assign(link, { shown: stamp, viewError: null, behindSince: stamp === link.latest ? null : Date.now() });
  } catch (error) {
    link.viewError = error;
  }
  link.fetching = null;
  showLink();
}

/** Asks whether the study has changed. It never waits for a view, so a slow one cannot stop the polling. */
async function poll() {
  const number = ++link.polls;
  const reply = await read("view/revision", { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) }).catch((error) => ({ error }));
  if (number < link.heard) return;
  Object.assign(link, { heard: number, pollError: reply.error ?? null });
  if (!reply.error) {
    if (link.viewError?.status === 401) link.viewError = null;
    document.body.classList.toggle("writable", !reply.read_only);
    Object.assign(byId("mode"), { hidden: !reply.read_only, textContent: "read-only" });
    link.latest = reply.stamp;
    if (link.shown !== link.latest) {
      link.behindSince ??= Date.now();
      link.fetching ??= fetchView();
    }
  }
  showLink();
}

/** Resolves once the page shows all that was stored before this call, or has waited long enough for that. */
function caughtUp() {
  const update = async () => {
    await link.fetching;
    await poll();
    await link.fetching;
  };
  return Promise.race([update(), pause(FIRST_PATIENCE_MILLISECONDS)]);
}

async function keepPolling() {
  if (byId("sign-in").hidden) await poll();
  setTimeout(keepPolling, POLL_MILLISECONDS);
}

async function signIn() {
  const form = byId("sign-in");
  // A header cannot carry other characters, and no token has them.
  sessionStorage.setItem("token", form.elements.token.value.trim().replace(/[^!-~]/g, "?"));
  await poll();
  const error = link.pollError;
  form.querySelector(".error").textContent = !error ? "" : error.status === 401 ? "That is not this study's token." : causeOf(error);
  if (error) return;
  form.hidden = true;
  byId("loading").hidden = !document.querySelector("main").hidden;
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  if (view) show();
}

/** Paper gets the light theme, every trial and every folded remark, at the width of A4. */
function preparePrinting() {
  const { theme } = document.documentElement.dataset;
  document.body.classList.add("printing");
  setTheme("light");
  for (const details of document.querySelectorAll("#state details")) details.open = true;
  const restore = () => {
    document.body.classList.remove("printing");
    setTheme(theme);
  };
  addEventListener("afterprint", restore, { once: true });
}

function listen() {
  const on = (ids, type, handle) => ids.split(" ").forEach((id) => byId(id).addEventListener(type, handle));
  const turnPage = (step) => {
    tablePage += step;
    showTrials(view);
  };
  on("shown across up zoom", "change", () => showCharts(showMaps));
  on("front-across front-up", "change", () => showFront(view));
  on("find", "input", show);
  on("marked", "change", () => turnPage(-tablePage));
  on("newer", "click", () => turnPage(-1));
  on("older", "click", () => turnPage(1));
  on("routine", "change", () => showHistory(view));
  on("table", "click", ({ target }) => target.dataset.trial && openCorrection(view, Number(target.dataset.trial)));
  on("more-pending", "click", () => {
    pendingShown = Infinity;
    showNext(view);
  });
  on("alarm-strip", "click", () => scrollTo(0, 0));
  on("step", "click", () => confirmStep(view.risk_of_a_step));
  on("undo", "click", () => confirmUndo(view));
  on("amend", "click", () => openAmendment(view));
  on("vouch", "click", () => vouchForSetting(view));
  on("add", "click", () => addReading(view));
  on("change", "click", confirmChange);
  on("fit", "click", confirmFit);
  on("export", "click", () => downloadTrials(view.name).catch((error) => choose("The export failed", [causeOf(error)], [])));
  on("theme", "click", () => {
    setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
    if (!report) localStorage.setItem("theme", document.documentElement.dataset.theme);
  });
  on("ask", "input", () => remember(sessionStorage, view, "context", draftOf(byId("ask"))));
  onSubmit(byId("ask"), ask);
  onSubmit(byId("sign-in"), signIn);
  addEventListener("resize", fitTable);
  addEventListener("storage", ({ key }) => view && key?.startsWith("acknowledged") && showAlarms(view));
  addEventListener("beforeprint", preparePrinting);
}

const chosenTheme = !report && localStorage.getItem("theme");
setTheme(chosenTheme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
listen();
if (report) {
  document.body.classList.add("report");
  view = report.overview;
  pendingShown = Infinity;
  setLink("", `Report of ${clock(report.time)}`);
  show();
} else {
  keepPolling();
}
