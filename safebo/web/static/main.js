// Wires the parts together, and keeps the page up with the study.
"use strict";

const POLL_MILLISECONDS = 700;
const PATIENCE_MILLISECONDS = 10_000;
let view = null;
let drawing = 0;
let updating = Promise.resolve();

/** Charts are drawn a little later than the text, and maps have to be fetched first. */
async function showCharts(...parts) {
  byId("slices").ariaBusy = String(++drawing > 0);
  await Promise.all(parts.map((part) => part(view)));
  byId("slices").ariaBusy = String(--drawing > 0);
}

function show() {
  byId("loading").hidden = byId("sign-in").hidden = true;
  document.querySelector("main").hidden = false;
  byId("name").textContent = view.name;
  for (const part of [showAlarms, showState, showBest, showHarm, showNext, showTrials, showLearned, showSpecification, showHistory]) {
    part(view);
  }
  showCharts(showTrends, showMaps);
}

function showLink(state, text, trouble = "") {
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
  showLink("", "Locked");
}

async function update() {
  try {
    const { revision, read_only: isReadOnly } = await read("view/revision", { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
    document.body.classList.toggle("writable", !isReadOnly);
    Object.assign(byId("mode"), { hidden: !isReadOnly, textContent: "read-only" });
    if (revision !== view?.revision || document.body.classList.contains("stale") || !byId("sign-in").hidden) {
      const warnOfDelay = () => view && showLink("lost", "Updating…", "The study has changed, and this page is catching up.");
      const delay = setTimeout(warnOfDelay, PATIENCE_MILLISECONDS / 2);
      view = await read("view/overview").finally(() => clearTimeout(delay));
      show();
    }
    showLink("live", `Live, ${new Date().toLocaleTimeString()}`);
    return null;
  } catch (error) {
    const cause = error instanceof Refusal ? error.message : "The server does not answer.";
    if (error.status === 401) showSignIn();
    else showLink("lost", "Not live", `${cause} What you see may be out of date.`);
    return error;
  }
}

/** Updates run one after another, so that an older view never replaces a newer one. */
function refresh() {
  updating = updating.then(update);
  return updating;
}

async function poll() {
  if (byId("sign-in").hidden) await refresh();
  setTimeout(poll, POLL_MILLISECONDS);
}

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  if (!report) localStorage.setItem("theme", document.documentElement.dataset.theme);
  if (view) show();
}

function listen() {
  const on = (ids, type, handle) => ids.split(" ").forEach((id) => byId(id).addEventListener(type, handle));
  const turnPage = (step) => {
    tablePage += step;
    showTrials(view);
  };
  on("shown across up zoom", "change", () => showCharts(showMaps));
  on("marked", "change", () => turnPage(-tablePage));
  on("newer", "click", () => turnPage(-1));
  on("older", "click", () => turnPage(1));
  on("routine", "change", () => showHistory(view));
  on("table", "click", ({ target }) => target.dataset.trial && openCorrection(view, Number(target.dataset.trial)));
  on("more-pending", "click", () => {
    pendingShown = Infinity;
    showNext(view);
  });
  on("vouch", "click", () => vouchForSetting(view));
  on("change", "click", confirmChange);
  on("export", "click", () => downloadTrials(view.name));
  on("theme", "click", () => setTheme(document.documentElement.dataset.theme !== "dark"));
  onSubmit(byId("ask"), ask);
  onSubmit(byId("sign-in"), async () => {
    // A header cannot carry other characters, and no token has them.
    sessionStorage.setItem("token", byId("sign-in").elements.token.value.trim().replace(/[^!-~]/g, "?"));
    byId("sign-in").querySelector(".error").textContent = (await refresh()) ? "That is not this study's token." : "";
  });
}

const chosenTheme = !report && localStorage.getItem("theme");
document.documentElement.dataset.theme = chosenTheme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
listen();
if (report) {
  document.body.classList.add("report");
  view = report.overview;
  pendingShown = Infinity;
  showLink("", `Report of ${clock(report.time)}`);
  show();
} else {
  poll();
}
