// Upstreams, Redis and the shield.

/** @import { Redis, Snapshot, Status, Times, Upstream } from "./types.js" */
import { HEALTH } from "./combine.js";
import { byId, h, show } from "./dom.js";
import { count, counted, rate, sentence } from "./format.js";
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
const TONES = { up: "good", idle: "", "in use": "", degraded: "warn", waiting: "warn" };

const pager = new Pager(4, drawUpstreams);
/** @type {Upstream[]} */
let upstreams = [];

/** @param {Snapshot} snapshot */
export function drawHealth({ status }) {
  upstreams = status.upstreams.toSorted((a, b) => HEALTH.indexOf(a.health) - HEALTH.indexOf(b.health));
  drawUpstreams();
  show(byId("redis"), ...(status.redis ? redis(status.redis) : [empty("Not in use. Limits are counted in this gateway's memory.")]));
  show(byId("shield"), ...shield(status.shield));
}

/** @param {(status: Status) => Times | undefined} times */
function recentMean(times) {
  const calls = recentRate(({ status }) => times(status)?.count);
  const spent = recentRate(({ status }) => times(status)?.sum_ms);
  return calls && spent ? `${rate(spent / calls)} ms mean` : "";
}

/** @param {string} state */
const badge = (state) => h("span", `state ${TONES[state] ?? "bad"}`, state.replaceAll("_", " "));

/** Its address has a line to itself if it needs one, and is never cut off. @param {string} name @param {string} state @param {string} [note] */
const server = (name, state, note) =>
  h("div", "row server", h("span", "key", name), h("span", "end", note && h("span", "note", `${note} `), badge(state)));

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
      h("h3", "grow", name),
      one.auto && (most ? tag(`auto: capped at ${count(most)}`, "warn") : tag("auto: no cap")),
      badge(one.health)),
    one.trouble !== null && h("p", "error", sentence(one.trouble)),
    factLine([
      recentMean((status) => status.upstreams.find((other) => other.name === name)?.latency),
      `${count(inFlight)}${most ? ` of ${count(most)}` : ""} in flight`,
      waiting > 0 && `${count(waiting)} waiting`,
      shed > 0 && `${count(shed)} shed`,
      counted(one.errors, "error"),
      one.responses_5xx > 0 && `${count(one.responses_5xx)} answered 5xx`,
    ]),
    // A server is taken to be up until it fails, which one that hangs may not do for minutes.
    ...one.servers.map(({ url, address, state, failures }) =>
      server(address ? `${address} · ${url}` : url, state === "up" ? "in use" : state, failures ? counted(failures, "failure") : "")));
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
