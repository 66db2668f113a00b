// The headline, and the figures around the chart.

/** @import { Series, Snapshot, Status } from "./types.js" */
import { byId, h, show } from "./dom.js";
import { count, counted, percent, quoted, rate } from "./format.js";
import { recentRate } from "./history.js";
import { SERIES, swatch } from "./widgets.js";

/** @type {Record<Series, (status: Status) => number>} */
const TOTALS = {
  allowed: ({ requests }) => requests.allowed,
  queued: ({ requests }) => requests.queued,
  refused: ({ refusals }) => refusals,
};

/** Those that are not refusals. @type {Record<string, string>} */
const OUTCOMES = {
  upstream_error: "failed upstream",
  abandoned: "abandoned",
  cut_upstream_failed: "cut by a failing upstream",
  cut_upstream_silent: "cut for a silent upstream",
  cut_client_stalled: "cut for a stalled client",
  cut_too_large: "cut for too large an upload",
  cut_limited: "cut by a limit",
};

/** @type {Record<string, string | undefined>} */
const TROUBLES = { failing: "is failing", stalled: "is not answering", piling_up: "is falling behind", slow: "is slow" };

/** @param {Snapshot} snapshot */
export function drawTraffic(snapshot) {
  const { status, refusals, isPartial } = snapshot;
  show(byId("verdict"), ...verdict(snapshot), isPartial && h("span", "note", " at the gateways that report"));
  const tiles = SERIES.map(([name, label]) => {
    const now = recentRate((report) => TOTALS[name](report.status));
    return h("div", name,
      h("dt", "", swatch(), label),
      h("dd", "figure", now === null ? "–" : rate(now), h("small", "", "/s")),
      h("dd", "note", `${count(TOTALS[name](status))} since start`));
  });
  show(byId("tiles"), ...tiles,
    h("div", "",
      h("dt", "", "Waiting now"),
      h("dd", "figure", count(status.waiting)),
      h("dd", "note", `${counted(status.connections, "connection")} open`)));
  const ends = [
    ...refusals.causes.map(({ total, why }) => ({ total, words: `refused ${quoted(why)}` })),
    ...Object.entries(OUTCOMES).map(([name, words]) => ({ total: status.requests.outcomes[name], words })),
  ];
  const told = ends.filter(({ total }) => total > 0).map(({ total, words }) => `${count(total)} ${words}`);
  show(byId("outcomes"), [`${counted(attempts(status), "request")} since start`, ...told].join(" · "));
}

/** A connection that is turned away counts as one. @param {Status} status */
const attempts = ({ refusals, requests: { allowed, outcomes } }) => refusals + allowed + outcomes.upstream_error + outcomes.abandoned;

/** @param {Status} status */
const failures = ({ requests: { outcomes }, upstreams }) =>
  upstreams.reduce((sum, upstream) => sum + upstream.responses_5xx, outcomes.upstream_error + outcomes.cut_upstream_failed + outcomes.cut_upstream_silent);

/** The worst thing first. The alerts have the rest. @param {Snapshot} snapshot */
function verdict(snapshot) {
  const { status } = snapshot;
  const [all, refused, failed] = [attempts, TOTALS.refused, failures].map((total) => recentRate((report) => total(report.status)));
  const ill = Object.keys(TROUBLES).flatMap((health) => status.upstreams.filter((upstream) => upstream.health === health));
  const trouble = (/** @type {Status["upstreams"][0]} */ { name, health }) =>
    [`The upstream “${name}” `, h("span", "toned refused", TROUBLES[health])];
  const stalled = ill.find(({ health }) => health === "stalled");
  const unanswered = status.upstreams.reduce((sum, upstream) => sum + upstream.in_flight, status.waiting);
  if (stalled) return trouble(stalled);
  if (attempts(status) + unanswered === 0) return ["No requests yet"];
  if (all === null || refused === null || failed === null) return ["Measuring the traffic…"];
  const share = (/** @type {number} */ part) => h("span", "toned refused", percent(Math.min(part / all, 1)));
  if (failed > refused) return ["Upstreams are failing ", share(failed), " of requests"];
  if (refused > 0) return ["Refusing ", share(refused), " of requests", chiefCause(snapshot, refused)];
  if (ill.length) return trouble(ill[0]);
  const silent = status.upstreams.find(({ health }) => health === "waiting");
  if (silent) return [`The upstream “${silent.name}” has yet to answer ${counted(silent.in_flight, "request")}`];
  if (all > 0) return ["Nobody is being refused"];
  return [unanswered ? `${counted(unanswered, "request")} waiting, and none answered just now` : "No requests just now"];
}

/** @param {Snapshot} snapshot @param {number} refused */
function chiefCause({ refusals, limits }, refused) {
  const causes = [
    ...refusals.causes.filter(({ cause, total }) => cause !== "limit" && total > 0).map(({ cause, why }) =>
      ({ why: quoted(why), now: recentRate((report) => report.refusals.causes.find((one) => one.cause === cause)?.total) ?? 0 })),
    ...limits.filter((limit) => limit.totals.refused > 0).map(({ name }) =>
      ({ why: `by the limit “${name}”`, now: recentRate((report) => report.limits.find((one) => one.name === name)?.totals.refused) ?? 0 })),
  ];
  const chief = causes.reduce((most, cause) => (cause.now > most.now ? cause : most), { why: "", now: 0 });
  return chief.now > 0 && `, ${chief.now > refused / 2 ? "mostly" : "most often"} ${chief.why}`;
}
