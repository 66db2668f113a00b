// Polls the gateway, hands each answer to the panels, and says how fresh the page is.

/** @import { Snapshot } from "./types.js" */
import * as api from "./api.js";
import { drawBans } from "./bans.js";
import { drawChart, startChart } from "./chart.js";
import { byId, show } from "./dom.js";
import { changes } from "./feedback.js";
import { clock, duration, sentence } from "./format.js";
import { drawHealth } from "./health.js";
import { hasMissed, interrupt, record } from "./history.js";
import { drawLimits } from "./limits.js";
import { drawLookup } from "./lookup.js";
import { drawNetworks } from "./networks.js";
import { drawRefused } from "./refused.js";
import { drawSurges } from "./surges.js";
import { startTheme } from "./theme.js";
import { askForToken, closeTokenPrompt, startTokenPrompt } from "./token.js";
import { drawTraffic } from "./traffic.js";
import { drawUsage } from "./usage.js";

const POLL_MS = 2000;
/** The heaviest keys to ask for, over all limits together. */
const KEY_BUDGET = 1000;
/** A longer list of bans is fetched only at every fifth poll. */
const FEW_BANS = 200;

/** @type {{ snapshot: Snapshot, at: number } | undefined} */
let latest;
let [turn, timer] = [0, 0];

/** @param {boolean} needsBans @returns {Promise<Snapshot>} */
async function fetchSnapshot(needsBans) {
  const before = latest?.snapshot;
  const top = Math.min(100, Math.max(10, Math.floor(KEY_BUDGET / (before?.limits.length ?? 100))));
  const keepsBans = before && !needsBans && before.bans.total > FEW_BANS;
  const [status, { limits }, { networks }, { surges }, bans] = await Promise.all([
    api.status(), api.limits(top), api.networks(), api.surges(), keepsBans ? before.bans : api.bans(),
  ]);
  return { status, limits, networks, surges, bans, ...(hasMissed(status) && (await api.history())) };
}

/** A new poll overtakes one in progress, whose answer may be from before a change. */
async function poll(isUrgent = true) {
  clearTimeout(timer);
  const mine = ++turn;
  const answer = await fetchSnapshot(isUrgent || mine % 5 === 0).catch(api.ApiError.from);
  if (mine !== turn) return;
  const isLocked = answer instanceof api.ApiError && answer.status === 401;
  if (!isLocked) timer = setTimeout(() => poll(false), POLL_MS);
  if (answer instanceof api.ApiError) {
    interrupt();
    if (isLocked) showLocked();
    else showOutage(answer);
  } else {
    showLive(answer);
  }
}

/** @param {string} state @param {string} word @param {string} tone @param {string} [outage] */
function setState(state, word, tone, outage = "") {
  document.body.dataset.state = state;
  document.title = state === "live" ? "Sluicegate" : `${word} · Sluicegate`;
  byId("pulse").className = `state ${tone}`;
  show(byId("pulse"), word);
  byId("outage").hidden = !outage;
  show(byId("outage"), outage);
}

/** @param {Snapshot} snapshot */
function showLive(snapshot) {
  const { status: phase, version, uptime_seconds: uptime, time_ms: now } = snapshot.status;
  latest = { snapshot, at: Date.now() };
  record(snapshot);
  if (phase === "ready") setState("live", "Live", "good");
  else setState("live", `Gateway is ${phase.replaceAll("_", " ")}`, "warn");
  if (snapshot.surges.some((surge) => surge.ended === null)) document.title = "Surge · Sluicegate";
  show(byId("about"), `${location.host} · version ${version} · up ${duration(uptime)}`);
  byId("board").hidden = false;
  if (closeTokenPrompt()) byId("board").focus({ preventScroll: true });
  for (const draw of [drawSurges, drawTraffic, drawRefused, drawLookup, drawNetworks, drawBans, drawLimits, drawHealth, drawUsage]) {
    draw(snapshot);
  }
  drawChart(now, 1000 * snapshot.status.started);
}

function showLocked() {
  setState("locked", "Locked", "warn");
  byId("board").hidden = true;
  askForToken();
}

/** @param {api.ApiError} error */
function showOutage(error) {
  const isShown = latest && !byId("board").hidden;
  const age = latest && isShown ? ` What you see is from ${clock(latest.snapshot.status.time_ms)}.` : "";
  setState("stale", "Unreachable", "bad", `${sentence(error.message)}${age} Still trying.`);
  if (!latest) return;
  drawTraffic(latest.snapshot);
  show(byId("verdict"), "The traffic now is unknown");
  drawChart(latest.snapshot.status.time_ms + Date.now() - latest.at);
}

startTheme();
startChart();
startTokenPrompt(poll);
changes.addEventListener("change", () => poll());
// A hidden tab's timers are slowed to one a minute.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && document.body.dataset.state !== "locked") poll();
});
poll();
