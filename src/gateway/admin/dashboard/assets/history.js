// Turns each gateway's running totals into rates, and adds up those of the gateways that are shown.

/** @import { Gateway, Report, Sample, Series, Status } from "./types.js" */

/**
 * The mean rates from `from` to `time`. It joins the point before if that ended at `from`.
 * @typedef {Record<Series | "from" | "time", number>} Point
 *
 * @typedef {object} Track
 * @property {Report[]} run An unbroken run of reports that ends with the latest.
 * @property {Sample[]} samples On the gateway's own clock.
 * @property {number} skew What turns that into the page's time.
 */

const STEP_MS = 2000;
const KEPT_MS = 31 * 60_000;
/** A longer silence is a gap: a mean over it would hide what happened. */
const LONGEST_STEP_MS = 15_000;
/** Over a shorter step, one request would look like a spike. */
const SHORTEST_STEP_MS = 1000;
/** "Now" is a mean over about this long, so that the figures can be read. */
const RECENT_MS = 10_000;

/** @type {Point[]} */
export let points = [];
/** By id. One that has stopped stays for the chart. @type {Map<string, Track>} */
const tracks = new Map();
/** Those that are shown and still report. @type {Track[]} */
let live = [];

/** A poll has failed. */
export function interrupt() {
  for (const track of tracks.values()) track.run = [];
}

/** Whether this tab has missed something that the gateway remembers. @param {Status} status */
export function hasMissed(status) {
  const step = status.time_ms - (tracks.get(status.gateway.id)?.run.at(-1)?.status.time_ms ?? 0);
  return step < 0 || step > LONGEST_STEP_MS;
}

/** @param {Status} status @returns {Sample} */
const sampleOf = ({ time_ms, requests: { allowed, queued }, refusals }) => ({ time_ms, allowed, queued, refusals });

/** @param {Gateway[]} gateways @param {number} now */
export function record(gateways, now) {
  for (const { id, report, samples, age_ms: age, silent } of gateways) {
    const track = tracks.get(id) ?? { run: [], samples: [], skew: 0 };
    if (silent || !report || hasMissed(report.status)) track.run = [];
    if (!report) continue;
    const time = report.status.time_ms;
    const fresh = [...samples.filter((sample) => sample.time_ms < time), sampleOf(report.status)];
    track.samples = [...track.samples.filter((old) => old.time_ms < fresh[0].time_ms && old.time_ms > time - KEPT_MS), ...fresh];
    const skew = now - (age ?? 0) - time;
    // Less may be only the time between two answers.
    track.skew = Math.abs(skew) > STEP_MS ? skew : 0;
    if (time - (track.run.at(-1)?.status.time_ms ?? 0) >= SHORTEST_STEP_MS) track.run.push(report);
    while (track.run.length > 2 && track.run[1].status.time_ms <= time - RECENT_MS) track.run.shift();
    tracks.set(id, track);
  }
  for (const [id, track] of tracks) if (endOf(track) < now - KEPT_MS) tracks.delete(id);
}

/** @param {Track} track */
const endOf = ({ samples, skew }) => samples[samples.length - 1].time_ms + skew;

/** @param {Gateway[]} shown @param {boolean} withFormer Those that have since left or restarted. */
export function choose(shown, withFormer) {
  const tracksOf = (/** @type {Gateway[]} */ some) => some.flatMap(({ id }) => tracks.get(id) ?? []);
  live = tracksOf(shown.filter((gateway) => !gateway.silent));
  // The latest step would be too low until every gateway has told of it.
  points = plot(withFormer ? [...tracks.values()] : tracksOf(shown), Math.min(...live.map(endOf)));
}

/** Shares out each gateway's requests among steps that all have in common. @param {Track[]} some @param {number} end */
function plot(some, end) {
  /** @type {Map<number, Point>} */
  const steps = new Map();
  for (const { samples, skew } of some) {
    samples.slice(1).forEach((after, at) => {
      const before = samples[at];
      const [start, stop] = [before.time_ms + skew, after.time_ms + skew];
      if (stop - start > LONGEST_STEP_MS) return;
      for (let from = start - (start % STEP_MS); from < stop && from + STEP_MS <= end; from += STEP_MS) {
        const point = steps.get(from) ?? { from, time: from + STEP_MS, allowed: 0, queued: 0, refused: 0 };
        const share = (Math.min(stop, point.time) - Math.max(start, from)) / (stop - start) / (STEP_MS / 1000);
        point.allowed += share * Math.max(0, after.allowed - before.allowed);
        point.queued += share * (after.queued - before.queued);
        point.refused += share * (after.refusals - before.refusals);
        steps.set(from, point);
      }
    });
  }
  return [...steps.values()].sort((a, b) => a.from - b.from);
}

/**
 * How fast a total has grown of late, each second; `null` until two reports in a row tell.
 *
 * @param {(report: Report) => number | undefined} total
 * @param {string} [id] One gateway, in place of all that are shown.
 */
export function recentRate(total, id) {
  const runs = (id === undefined ? live : [tracks.get(id)]).map((track) => track?.run ?? []);
  if (!runs.length || runs.some((run) => run.length < 2)) return null;
  return runs.reduce((sum, run) => {
    const [first, last] = [run[0], run[run.length - 1]];
    // A reload can start a limit's or an upstream's totals again.
    const growth = Math.max(0, (total(last) ?? 0) - (total(first) ?? 0));
    return sum + (growth * 1000) / (last.status.time_ms - first.status.time_ms);
  }, 0);
}
