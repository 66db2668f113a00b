// What is wrong, at the top of the page.

/** @import { Gateway, Limit, Report, Snapshot, Upstream } from "./types.js" */
import { certificateAlerts } from "./certificates.js";
import { HEALTH } from "./combine.js";
import { byId, h, show } from "./dom.js";
import { nameOf } from "./fleet.js";
import { count, inShort, quoted, rate, sentence } from "./format.js";
import { recentRate } from "./history.js";

/** @typedef {[text: string, tone: string]} Alert */

/** @type {Record<string, string | undefined>} */
const UNABLE = {
  stuck: "A worker is stuck, so its requests are not being served.",
  out_of_descriptors: "No file descriptors are left, so new connections are not being accepted.",
};
const WITHOUT_REDIS = {
  local: "each gateway allows its own share of",
  allow: "requests pass unchecked by",
  reject: "every request gets 503 under",
};
/** @type {Record<string, string | undefined>} */
const IN_WORDS = { piling_up: "behind", waiting: "silent" };
const USAGE_LATE_SECONDS = 5;
const MOST_UPSTREAMS = 3;

/** @param {Snapshot} snapshot */
export function drawAlerts(snapshot) {
  const all = [...ofUpstreams(snapshot), ...ofOverload(snapshot), ...ofGateways(snapshot), ...ofFleet(snapshot)];
  show(byId("alerts"), ...all.map(([text, tone]) => h("p", `alert ${tone}`, text)));
}

/** @param {Snapshot} snapshot @returns {Alert[]} */
function ofUpstreams({ status, shown }) {
  const ill = status.upstreams.filter((upstream) => upstream.trouble)
    .sort((a, b) => HEALTH.indexOf(a.health) - HEALTH.indexOf(b.health));
  /** @type {(upstream: Upstream) => Alert} */
  const alert = ({ name, health, trouble }) => {
    const isAlike = (/** @type {Report} */ it) => it.status.upstreams.some((one) => one.name === name && one.health === health);
    const where = place(shown.filter(({ report, silent }) => report && !silent && isAlike(report)), shown);
    return [`${where}The upstream “${name}” is ${IN_WORDS[health] ?? health}: ${trouble}.`, toneOf(health)];
  };
  const rest = ill.slice(MOST_UPSTREAMS);
  const others = `Also in trouble: ${inShort(rest.map(({ name }) => name))}.`;
  return [...ill.slice(0, MOST_UPSTREAMS).map(alert), ...when(rest.length > 0, others, toneOf(rest[0]?.health))];
}

/** @param {string} [health] */
const toneOf = (health) => (health === "degraded" || health === "waiting" ? "warn" : "bad");

/** Refusals that are no client's fault. @param {Snapshot} snapshot */
function ofOverload({ refusals }) {
  return refusals.causes.filter(({ overload, total }) => overload && total > 0).flatMap(({ cause, why }) => {
    const now = recentRate((report) => report.refusals.causes.find((one) => one.cause === cause)?.total) ?? 0;
    return when(now > 0, `Clients are being refused ${quoted(why)}: ${rate(now)}/s.`, "bad");
  });
}

/** One alert for all the gateways that have the same trouble. @param {Snapshot} snapshot @returns {Alert[]} */
function ofGateways({ shown, limits }) {
  /** @type {Map<string, { tone: string, some: Gateway[] }>} */
  const byText = new Map();
  for (const gateway of shown) {
    for (const [text, tone] of gateway.report && !gateway.silent ? ofOne(gateway.report, limits) : []) {
      byText.set(text, { tone, some: [...(byText.get(text)?.some ?? []), gateway] });
    }
  }
  return Array.from(byText, ([text, { tone, some }]) => [place(some, shown) + text, tone]);
}

/** @param {Report} report @param {Limit[]} limits */
function ofOne({ status: { status: phase, redis, usage, reloads, certificates = [] } }, limits) {
  return [
    ...when(phase in UNABLE, UNABLE[phase] ?? "", "bad"),
    ...when(redis?.up === false, `Redis does not answer.${withoutRedis(limits)}`, "bad"),
    ...when((usage?.write_delay_seconds ?? 0) >= USAGE_LATE_SECONDS, "The usage ledger cannot be written, so counts wait in memory. Look for a full disk.", "bad"),
    ...when((usage?.send_delay_seconds ?? 0) >= USAGE_LATE_SECONDS, "Usage is not reaching Redis, so reports are partial.", "warn"),
    ...when((usage?.missing_gateways ?? 0) > 0, "The usage ledger lacks another gateway's latest counts. A report says whose.", "warn"),
    ...certificateAlerts(certificates),
    ...when(reloads.last_failed, "The last reload failed, so the earlier configuration still applies. The log says why.", "warn"),
  ];
}

/** @param {Limit[]} limits */
function withoutRedis(limits) {
  const effects = Object.entries(WITHOUT_REDIS).flatMap(([way, effect]) => {
    const names = limits.filter((limit) => limit.on_failure === way).map(({ name }) => `“${name}”`);
    return names.length ? `${effect} ${inShort(names)}` : [];
  });
  return effects.length ? ` Until it does, ${effects.join("; ")}.` : "";
}

/** @param {Snapshot} snapshot */
function ofFleet({ fleet, gateways }) {
  const silent = gateways.filter((gateway) => gateway.silent && gateway.report).map(nameOf);
  const unheard = gateways.filter((gateway) => !gateway.report).map(nameOf);
  return [
    ...when(fleet.error !== null, `${sentence(fleet.error ?? "")} The page shows this gateway alone.`, "warn"),
    ...when(silent.length > 0, `No longer reporting, and left out of the figures: ${inShort(silent)}.`, "bad"),
    ...when(unheard.length > 0, `No report yet from ${inShort(unheard)}. It is starting, or has an older version or another “key_secret”.`, "warn"),
    ...when(fleet.more > 0, `${count(fleet.more)} more gateways are left out of the figures.`, "warn"),
  ];
}

/** @param {boolean} holds @param {string} text @param {string} tone @returns {Alert[]} */
const when = (holds, text, tone) => (holds ? [[text, tone]] : []);

/** Nothing, if it is so everywhere. @param {Gateway[]} some @param {Gateway[]} all */
const place = (some, all) => (some.length < all.length ? `${inShort(some.map(nameOf))}: ` : "");
