// Adds up several gateways' reports into one.

/** @import { Heavy, Limit, Refusal, Report, Upstream } from "./types.js" */

/** The worst first. */
export const HEALTH = ["failing", "stalled", "full", "piling_up", "slow", "degraded", "waiting", "up", "idle"];

/**
 * One item for each key. The first of a kind stands, but for what `merge` makes of it and the next.
 *
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @param {(first: T, next: T) => Partial<T>} merge
 */
function merged(items, keyOf, merge) {
  /** @type {Map<string, T>} */
  const all = new Map();
  for (const item of items) {
    const first = all.get(keyOf(item));
    all.set(keyOf(item), first ? { ...first, ...merge(first, item) } : item);
  }
  return [...all.values()];
}

/**
 * The sums of these fields, or of all.
 *
 * @template {object} T
 * @param {T} first @param {T} next @param {string[]} [names]
 */
function sums(first, next, names = Object.keys(first)) {
  const of = (/** @type {object} */ item, /** @type {string} */ name) => Number(Reflect.get(item, name) ?? 0);
  return /** @type {T} */ (Object.fromEntries(names.map((name) => [name, of(first, name) + of(next, name)])));
}

/** In memory, each gateway gives a key an id of its own. @param {string} id @param {string} text @param {Limit} [limit] */
const identity = (id, text, limit) => (limit?.store === "redis" || text.includes("…") ? id : text);

/** @param {Upstream} first @param {Upstream} next @returns {Partial<Upstream>} */
function mergeUpstreams(first, next) {
  const { health, trouble } = HEALTH.indexOf(next.health) < HEALTH.indexOf(first.health) ? next : first;
  const servers = merged([...first.servers, ...next.servers], ({ url, address }) => `${url} ${address}`,
    (a, b) => ({ state: a.state === "up" ? b.state : a.state, failures: a.failures + b.failures }));
  const cap = first.max_in_flight && next.max_in_flight && first.max_in_flight + next.max_in_flight;
  return { ...sums(first, next, ["in_flight", "waiting", "shed", "errors", "responses_5xx"]), health, trouble, servers, max_in_flight: cap };
}

/** @param {Limit} first @param {Limit} next @returns {Partial<Limit>} */
function mergeLimits(first, next) {
  const heaviest = merged([...first.heaviest, ...next.heaviest], (heavy) => identity(heavy.id, heavy.key, first),
    (a, b) => sums(a, b, ["requests", "refused", "units"]));
  heaviest.sort((a, b) => b.units - a.units || b.requests - a.requests);
  return { totals: sums(first.totals, next.totals), waiting: first.waiting + next.waiting, heaviest };
}

/** @param {Report[]} reports @param {Report} own It has every limit, and the others only those in use. */
function limitsOf(reports, own) {
  const unused = own.limits.map((limit) =>
    ({ ...limit, heaviest: [], waiting: 0, totals: { allowed: 0, queued: 0, refused: 0, would_refuse: 0, evictions: 0, units: 0 } }));
  /** @type {(limit: Limit) => Limit} */
  const elsewhere = (limit) => (limit.store === "redis" ? limit
    : { ...limit, heaviest: limit.heaviest.map((/** @type {Heavy} */ heavy) => ({ ...heavy, isElsewhere: true })) });
  const used = reports.flatMap((report) => (report === own ? report.limits : report.limits.map(elsewhere)));
  return merged([...unused, ...used], (limit) => limit.name, mergeLimits);
}

/** @param {Report[]} reports @param {Limit[]} limits @returns {Report["refusals"]} */
function refusalsOf(reports, limits) {
  const byName = new Map(limits.map((limit) => [limit.name, limit]));
  const keyOf = (/** @type {Refusal} */ { cause, limit, id, client }) =>
    `${cause} ${limit} ${id ? identity(id, client, byName.get(limit ?? "")) : client}`;
  const recent = reports.flatMap(({ refusals }) => refusals.clients).filter((row) => row.refused > 0);
  const clients = merged(recent, keyOf, (a, b) => ({
    refused: a.refused + b.refused,
    last_ms: Math.max(a.last_ms, b.last_ms),
    other_addresses: a.other_addresses || b.other_addresses || a.network !== b.network,
  }));
  return {
    clients: clients.sort((a, b) => b.refused - a.refused || keyOf(a).localeCompare(keyOf(b))),
    causes: merged(reports.flatMap(({ refusals }) => refusals.causes), ({ cause }) => cause, (a, b) => sums(a, b, ["total"])),
    more: Math.max(...reports.map(({ refusals }) => refusals.more)),
  };
}

/** @param {Report[]} reports At least one. @param {Report} own @returns {Report} */
export function combine(reports, own) {
  const status = reports.map((report) => report.status).reduce((first, next) => ({
    ...first,
    ...sums(first, next, ["refusals", "waiting", "connections"]),
    started: Math.min(first.started, next.started),
    requests: { ...sums(first.requests, next.requests), outcomes: sums(first.requests.outcomes, next.requests.outcomes) },
    shield: sums(first.shield, next.shield),
    upstreams: merged([...first.upstreams, ...next.upstreams], ({ name }) => name, mergeUpstreams),
  }));
  const limits = limitsOf(reports, own);
  const networks = merged(reports.flatMap((report) => report.networks), ({ network }) => network,
    (a, b) => sums(a, b, ["requests", "refused"]));
  return {
    status: { ...status, time_ms: own.status.time_ms, usage: own.status.usage },
    limits,
    refusals: refusalsOf(reports, limits),
    networks: networks.sort((a, b) => b.requests - a.requests),
    surges: reports.flatMap((report) =>
      report.surges.map((surge) => (report === own ? surge : { ...surge, gateway: report.status.gateway.name }))),
  };
}
