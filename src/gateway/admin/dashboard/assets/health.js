// Upstreams, Redis and the shield, and the alerts that they raise at the top of the page.

/** @import { Redis, Snapshot, Status, Times, Upstream } from "./types.js" */
import { certificateAlerts } from "./certificates.js";
import { byId, h, show } from "./dom.js";
import { count, counted, rate } from "./format.js";
import { recentRate } from "./history.js";
import { Pager, empty, tag } from "./widgets.js";

/** @type {Record<string, string | undefined>} */
const SHIELD = {
  paced_refusal: "Refusals slowed down",
  rested: "Connections left unread for a while",
  evicted: "Connections closed to make room",
  banned: "Banned addresses turned away",
  connections_per_ip: "Over connections_per_ip",
  connection_rate: "Over connection_rate",
  paced_handshake: "TLS handshakes paced",
  max_connections: "Over max_connections",
  buffer_share: "Over a client's share of max_buffered",
  buffer_evicted: "Closed to stay within max_buffered",
};
/** @type {Record<string, string | undefined>} */
const UNABLE = {
  stuck: "A worker is stuck, so its requests are not being served.",
  out_of_descriptors: "No file descriptors are left, so new connections are not being accepted.",
};
const MOST_NAMED = 3;
const USAGE_LATE_SECONDS = 5;

const pager = new Pager(4, drawUpstreams);
/** @type {Upstream[]} */
let upstreams = [];

/** @param {Upstream} upstream */
const troubled = ({ servers }) => servers.filter((server) => server.state !== "up").length;

/** @param {Snapshot} snapshot */
export function drawHealth({ status }) {
  upstreams = status.upstreams.toSorted((a, b) => troubled(b) - troubled(a));
  drawUpstreams();
  show(byId("redis"), ...(status.redis ? redis(status.redis) : [empty("Not in use. Limits are counted in this gateway's memory.")]));
  show(byId("shield"), ...shield(status.shield));
  show(byId("alerts"), ...alerts(status));
}

/** @param {Upstream} upstream */
const shedRate = ({ name }) =>
  recentRate(({ status }) => status.upstreams.find((other) => other.name === name)?.shed) ?? 0;

/** @param {Upstream[]} all @param {(upstream: Upstream) => string} note */
function inShort(all, note) {
  const named = all.slice(0, MOST_NAMED).map((one) => `${one.name} (${note(one)})`);
  if (all.length > MOST_NAMED) named.push(`${all.length - MOST_NAMED} more`);
  return named.join(", ");
}

/** @param {Status} status */
function alerts(status) {
  const ill = upstreams.filter(troubled);
  const named = inShort(ill, (one) => `${troubled(one)} of ${one.servers.length}`);
  const full = upstreams.filter((one) => one.shed > 0 && shedRate(one) > 0);
  const shedding = inShort(full, (one) => `${rate(shedRate(one))}/s`);
  const unable = UNABLE[status.status];
  return [
    unable !== undefined && h("p", "alert bad", unable),
    status.redis?.up === false && h("p", "alert bad", "Redis does not answer. Each shared limit follows its setting for store failures."),
    (status.usage?.write_delay_seconds ?? 0) >= USAGE_LATE_SECONDS && h("p", "alert bad", "The usage ledger cannot be written, so counts wait in memory. Look for a full disk."),
    (status.usage?.send_delay_seconds ?? 0) >= USAGE_LATE_SECONDS && h("p", "alert warn", "Usage is not reaching Redis, so reports are partial."),
    (status.usage?.missing_gateways ?? 0) > 0 && h("p", "alert warn", "The usage ledger lacks another gateway's latest counts. A report says whose."),
    ill.length > 0 && h("p", "alert bad", `Upstream servers are in trouble: ${named}.`),
    full.length > 0 && h("p", "alert bad", `Requests are being shed with 503, because an upstream is full: ${shedding}.`),
    ...certificateAlerts(status.certificates).map(([text, tone]) => h("p", `alert ${tone}`, text)),
    status.reloads.last_failed && h("p", "alert warn", "The last reload failed, so the earlier configuration still applies. The log says why."),
  ];
}

/** @param {(status: Status) => Times | undefined} times */
function recentMean(times) {
  const calls = recentRate(({ status }) => times(status)?.count);
  const spent = recentRate(({ status }) => times(status)?.sum_ms);
  return calls && spent ? `${rate(spent / calls)} ms mean` : "";
}

/** @param {string} name @param {string} state @param {string} [note] */
function server(name, state, note) {
  const tone = { up: "good", failing: "warn" }[state] ?? "bad";
  return h("div", "row", h("span", { class: "key grow clip", title: name }, name),
    note && h("span", "note end", note), h("span", `state ${tone}`, state));
}

/** @param {(string | false)[]} facts */
const factLine = (facts) => h("p", "note", facts.filter(Boolean).join(" · "));

function drawUpstreams() {
  const none = empty("No route has an upstream.");
  show(byId("upstreams"), ...(upstreams.length ? pager.list("rows", upstreams, upstream) : [none]));
}

/** @param {Upstream} one */
function upstream(one) {
  const { name, in_flight: inFlight, max_in_flight: most, waiting, shed } = one;
  return h("li", { "data-key": name },
    h("div", "row",
      h("h3", { class: "grow clip", title: name }, name),
      one.auto && (most ? tag(`auto: capped at ${count(most)}`, "warn") : tag("auto: no cap"))),
    factLine([
      recentMean((status) => status.upstreams.find((other) => other.name === name)?.latency),
      `${count(inFlight)}${most ? ` of ${count(most)}` : ""} in flight`,
      waiting > 0 && `${count(waiting)} waiting`,
      shed > 0 && `${count(shed)} shed`,
      counted(one.errors, "error"),
      one.responses_5xx > 0 && `${count(one.responses_5xx)} answered 5xx`,
    ]),
    ...one.servers.map(({ url, address, state, failures }) =>
      server(address ? `${address} · ${url}` : url, state, failures ? counted(failures, "failure") : "")));
}

/** @param {Redis} store */
function redis({ servers, failures }) {
  return [
    factLine([recentMean((status) => status.redis?.latency), counted(failures, "failed call")]),
    ...servers.map(({ address, up, memory_bytes: bytes }) =>
      server(address, up ? "up" : "down", up && bytes ? `${rate(bytes / 2 ** 20)} MiB` : "")),
  ];
}

/** @param {Record<string, number>} actions */
function shield(actions) {
  const rows = Object.entries(actions).filter(([, total]) => total > 0).map(([name, total]) => {
    const now = recentRate(({ status }) => status.shield[name]);
    return h("div", { class: "row", "data-key": name },
      h("span", "grow", SHIELD[name] ?? name),
      now ? h("span", "state warn", `${rate(now)}/s`) : null,
      h("b", "end", count(total)));
  });
  return rows.length ? rows : [empty("Quiet. It has not had to slow down or turn away a connection.")];
}
