// The headline, and the figures around the chart.

/** @import { Snapshot } from "./types.js" */
import { byId, h, show } from "./dom.js";
import { count, counted, percent, rate } from "./format.js";
import { recentRate } from "./history.js";
import { SERIES, swatch } from "./widgets.js";

/** Refusals that no limit's totals hold. @type {Record<string, string>} */
const OTHER_REFUSALS = {
  banned: "from banned addresses",
  forbidden: "by a route's address rules",
  unauthorized: "for a missing or refused key",
  overloaded: "for overload",
  store_unavailable: "because Redis is away",
  auth_unavailable: "because an auth service fails",
};

/** @type {Record<string, string | undefined>} */
const OUTCOMES = {
  limited: "refused by limits",
  ...Object.fromEntries(Object.entries(OTHER_REFUSALS).map(([name, why]) => [name, `refused ${why}`])),
  invalid: "invalid",
  no_route: "with no route",
  upstream_error: "failed upstream",
  abandoned: "abandoned",
  cut_upstream_failed: "cut by a failing upstream",
  cut_upstream_silent: "cut for a silent upstream",
  cut_client_stalled: "cut for a stalled client",
  cut_too_large: "cut for too large an upload",
  cut_limited: "cut by a limit",
};

/** @param {Snapshot} snapshot */
export function drawTraffic(snapshot) {
  const { requests, waiting, connections } = snapshot.status;
  show(byId("verdict"), ...verdict(snapshot));
  const tiles = SERIES.map(([name, label]) => {
    const now = recentRate(({ status }) => status.requests[name]);
    return h("div", name,
      h("dt", "", swatch(), label),
      h("dd", "figure", now === null ? "–" : rate(now), h("small", "", "/s")),
      h("dd", "note", `${count(requests[name])} since start`));
  });
  show(byId("tiles"), ...tiles,
    h("div", "",
      h("dt", "", "Waiting now"),
      h("dd", "figure", count(waiting)),
      h("dd", "note", `${counted(connections, "connection")} open`)));
  const outcomes = Object.entries(requests.outcomes)
    .filter(([name, total]) => name !== "allowed" && total > 0)
    .map(([name, total]) => `${count(total)} ${OUTCOMES[name] ?? name}`);
  show(byId("outcomes"), [`${counted(requests.total, "request")} since start`, ...outcomes].join(" · "));
}

/** @param {Snapshot} snapshot */
function verdict(snapshot) {
  const all = recentRate(({ status }) => status.requests.total);
  const refused = recentRate(({ status }) => status.requests.refused);
  const failed = recentRate(({ status: { requests: { outcomes } } }) =>
    outcomes.upstream_error + outcomes.cut_upstream_failed + outcomes.cut_upstream_silent) ?? 0;
  if (snapshot.status.requests.total === 0) return ["No requests yet"];
  if (all === null || refused === null) return ["Measuring the traffic…"];
  if (all === 0) return ["No requests just now"];
  const share = (/** @type {number} */ part) => h("span", "toned refused", percent(Math.min(part / all, 1)));
  if (failed > refused) return ["The upstream is failing ", share(failed), " of requests"];
  if (refused === 0) return ["Nobody is being refused"];
  const [why, most] = chiefCause(snapshot);
  const cause = most > 0 && `, ${most > refused / 2 ? "mostly" : "most often"} ${why}`;
  return ["Refusing ", share(refused), " of requests", cause];
}

/** @param {Snapshot} snapshot @returns {[string, number]} */
function chiefCause(snapshot) {
  /** @type {[string, number][]} */
  const causes = Object.entries(OTHER_REFUSALS).map(([name, why]) =>
    [why, recentRate(({ status }) => status.requests.outcomes[name]) ?? 0]);
  for (const { name } of snapshot.limits.filter((limit) => limit.totals.refused > 0)) {
    const refused = recentRate(({ limits }) => limits.find((one) => one.name === name)?.totals.refused);
    causes.push([`by the limit “${name}”`, refused ?? 0]);
  }
  return causes.reduce((chief, cause) => (cause[1] > chief[1] ? cause : chief));
}
