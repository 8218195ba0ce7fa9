// Alarms, the gravest first. Each stays until it is acknowledged in this browser, which changes nothing in the study.
"use strict";

const ALARMS = new Map([
  ["change", ["bad", "The machine has changed"]],
  ["frozen", ["bad", "A sensor is frozen"]],
  ["marked", ["bad", "The machine was marked as changed"]],
  ["restored", ["bad", "The study was restored from a copy"]],
  ["revoked", ["bad", "A pending trial is revoked"]],
  ["violation", ["bad", "A limit was broken"]],
  ["trip", ["bad", "A trial failed"]],
  ["budget", ["warn", "The budget is spent"]],
  ["surprise", ["warn", "A surprising reading"]],
  ["caution", ["warn", "Warning"]],
]);
const MANY_ALARMS = 5;
// An alarm that slides in under the pointer must not take a click that was meant for another.
const UNREAD_MILLISECONDS = 800;
const banners = new Map();

const alarmTitle = (kind) => (ALARMS.get(kind) ?? ALARMS.get("caution"))[1];
const gravity = (alarm) => [...ALARMS.keys()].indexOf(alarm.kind);

const newestSeen = () => JSON.parse(localStorage.getItem("newest event"));

/**
 * The study's file cannot know that it is an older copy, but a browser that saw the newer one can. `seen` is from
 * before the view was requested, since another tab may have seen more in the meantime.
 */
function noticeRestoring(view, seen) {
  if (seen?.study === view.identity && view.history[seen.number - 1]?.time !== seen.time) {
    const message =
      `This browser saw changes up to ${clock(seen.time)} that the study no longer holds. Any trip, violation or ` +
      "change of the machine among them is forgotten, so enter it again before the next trial.";
    const alarm = { id: `restored ${seen.time}`, kind: "restored", event: view.revision, time: new Date().toISOString(), message };
    const others = recall(localStorage, view, "restorings", []).filter((each) => each.id !== alarm.id);
    remember(localStorage, view, "restorings", [...others, alarm]);
  }
  const newest = view.history.at(-1);
  localStorage.setItem("newest event", JSON.stringify(newest ? { study: view.identity, number: newest.number, time: newest.time } : null));
}

const allAlarms = (view) => [...view.alarms, ...recall(localStorage, view, "restorings", [])];

function acknowledge(alarms) {
  remember(localStorage, view, "acknowledged", [...recall(localStorage, view, "acknowledged", []), ...alarms.map((alarm) => alarm.id)]);
  showAlarms(view);
}

const banner = (tone, title, message, ...rest) => element(`div.banner.${tone}`, element("div", element("strong", title), element("p", message)), rest);

function bannerOf(alarm) {
  if (!banners.has(alarm.id)) {
    const [tone, title] = ALARMS.get(alarm.kind);
    const action = button("button.served", "Acknowledge", ({ detail }) => detail < 2 && acknowledge([alarm]));
    action.disabled = true;
    setTimeout(() => (action.disabled = false), UNREAD_MILLISECONDS);
    const heading = [title, " ", element("small", clock(alarm.time)), " ", element("span.tag", { hidden: "" }, "since undone")];
    const message = briefly(alarm.message).replace(new RegExp(`^${title}[:.] (.)`), (_, first) => first.toUpperCase());
    banners.set(alarm.id, banner(tone, heading, message, action));
  }
  return banners.get(alarm.id);
}

function tally(alarms) {
  const titles = alarms.map((alarm) => alarmTitle(alarm.kind));
  const times = (title) => titles.filter((each) => each === title).length;
  return [...new Set(titles)].map((title) => (times(title) > 1 ? `${title} (${times(title)})` : title));
}

async function acknowledgeAll(alarms) {
  if (await confirmed(`Acknowledge these ${alarms.length} alarms?`, tally(alarms), "Acknowledge them")) acknowledge(alarms);
}

function showAlarms(view) {
  const acknowledged = new Set(recall(localStorage, view, "acknowledged", []));
  const open = allAlarms(view).filter((alarm) => !acknowledged.has(alarm.id)).sort((a, b) => gravity(a) - gravity(b) || b.event - a.event);
  // Unlike an alarm, this warning stands for as long as its cause does.
  const revoked = view.pending.filter((trial) => !trial.safe).map((trial) => trial.id);
  const standing = revoked.length ? [`Do not run trial ${revoked.join(", ")}`] : [];
  const standingBanner = (title) => {
    if (!banners.has(title)) banners.set(title, banner("bad.standing", title, "It was safe when it was suggested, and is no longer known to be."));
    return banners.get(title);
  };
  const graver = open.filter((alarm) => gravity(alarm) < gravity({ kind: "revoked" }));
  const lesser = open.slice(graver.length);

  const [list, wanted] = [byId("alarm-list"), [...graver.map(bannerOf), ...standing.map(standingBanner), ...lesser.map(bannerOf)]];
  if (wanted.length !== list.children.length || wanted.some((node, at) => node !== list.children[at])) list.replaceChildren(...wanted);
  for (const alarm of open) bannerOf(alarm).querySelector(".tag").hidden = alarm.kind === "restored" || !view.history[alarm.event - 1].undone;
  Object.assign(byId("acknowledge-all"), { hidden: open.length < MANY_ALARMS, onclick: () => acknowledgeAll(open) });

  const titles = [...tally(graver), ...standing, ...tally(lesser)];
  byId("alarms").hidden = byId("alarm-strip").hidden = !titles.length;
  fill(byId("alarm-strip"), titles.length > 0 && `⚠ ${titles.join(" · ")}`);
  document.title = `${titles.length ? "⚠ " : ""}${view.name}: ${view.status.state}`;
}
