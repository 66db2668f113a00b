// Polls the gateway, hands each answer to the panels, and says how fresh the page is.

/** @import { Poll } from "./types.js" */
import { drawAlerts } from "./alerts.js";
import * as api from "./api.js";
import { drawBans } from "./bans.js";
import { drawChart, startChart } from "./chart.js";
import { drawClient } from "./client.js";
import { byId, show } from "./dom.js";
import { changes, clearFailures } from "./feedback.js";
import { drawFleet, gatewaysOf, snapshotOf, startFleet } from "./fleet.js";
import { clock, duration, sentence } from "./format.js";
import { drawHealth } from "./health.js";
import { hasMissed, interrupt, record } from "./history.js";
import { drawLimits } from "./limits.js";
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
const PANELS = [drawAlerts, drawSurges, drawTraffic, drawRefused, drawNetworks, drawBans, drawFleet, drawLimits, drawHealth, drawUsage];

/** @type {{ poll: Poll, at: number } | undefined} */
let latest;
let [turn, timer] = [0, 0];

/** @param {boolean} needsBans @returns {Promise<Poll>} */
async function fetchAll(needsBans) {
  const before = latest?.poll;
  const top = Math.min(100, Math.max(10, Math.floor(KEY_BUDGET / (before?.own.limits.length ?? 100))));
  const keepsBans = before && !needsBans && before.bans.total > FEW_BANS;
  const [status, { limits }, refusals, { networks }, { surges }, bans] = await Promise.all([
    api.status(), api.limits(top), api.refusals(), api.networks(), api.surges(), keepsBans ? before.bans : api.bans(),
  ]);
  const isBehind = hasMissed(status);
  const [{ samples }, fleet] = await Promise.all([
    isBehind ? api.history() : { samples: [] },
    status.redis ? api.fleet(isBehind || before?.fleet.error !== null) : { gateways: [], more: 0, error: null },
  ]);
  return { own: { status, limits, refusals, networks, surges }, bans, samples, fleet };
}

/** A new poll overtakes one in progress, whose answer may be from before a change. */
async function poll(isUrgent = true) {
  clearTimeout(timer);
  const mine = ++turn;
  const answer = await fetchAll(isUrgent || mine % 5 === 0).catch(api.ApiError.from);
  if (mine !== turn) return;
  const isLocked = answer instanceof api.ApiError && answer.status === 401;
  if (!isLocked) timer = setTimeout(() => poll(false), POLL_MS);
  if (answer instanceof api.ApiError) {
    interrupt();
    if (isLocked) showLocked();
    else showOutage(answer);
  } else {
    showLive(answer, isUrgent);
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

/** @param {Poll} answer @param {boolean} isUrgent */
function showLive(answer, isUrgent) {
  const { status: phase, version, uptime_seconds: uptime, time_ms: now } = answer.own.status;
  latest = { poll: answer, at: Date.now() };
  record(gatewaysOf(answer), now);
  if (document.body.dataset.state !== "live") clearFailures();
  if (phase === "ready") setState("live", "Live", "good");
  else setState("live", `Gateway is ${phase.replaceAll("_", " ")}`, "warn");
  show(byId("about"), `${location.host} · version ${version} · up ${duration(uptime)}`);
  byId("board").hidden = false;
  if (closeTokenPrompt()) byId("board").focus({ preventScroll: true });
  drawPanels(isUrgent);
}

function drawPanels(isUrgent = false) {
  if (!latest || document.body.dataset.state !== "live") return;
  const snapshot = snapshotOf(latest.poll);
  if (snapshot.surges.some((surge) => surge.ended === null)) document.title = "Surge · Sluicegate";
  for (const draw of PANELS) draw(snapshot);
  drawClient(snapshot, isUrgent);
  drawChart(snapshot.status.time_ms, 1000 * snapshot.status.started);
}

function showLocked() {
  setState("locked", "Locked", "warn");
  byId("board").hidden = byId("scope").hidden = true;
  changes.dispatchEvent(new Event("lock"));
  askForToken();
}

/** @param {api.ApiError} error */
function showOutage(error) {
  const time = latest?.poll.own.status.time_ms ?? 0;
  const age = latest && !byId("board").hidden ? ` What you see is from ${clock(time)}.` : "";
  setState("stale", "Unreachable", "bad", `${sentence(error.message)}${age} Still trying.`);
  if (!latest) return;
  drawTraffic(snapshotOf(latest.poll));
  show(byId("verdict"), "The traffic now is unknown");
  drawChart(time + Date.now() - latest.at);
}

startTheme();
startChart();
startFleet(() => drawPanels());
startTokenPrompt(poll);
changes.addEventListener("change", () => poll());
// A hidden tab's timers are slowed to one a minute.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && document.body.dataset.state !== "locked") poll();
});
poll();
