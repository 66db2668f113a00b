// Turns the gateway's running totals into rates.

/** @import { Sample, Series, Snapshot, Status } from "./types.js" */

/**
 * The mean rates from `from` to `time`. It joins the point before if that ended at `from`.
 * @typedef {Record<Series | "from" | "time", number>} Point
 */

const MOST_POINTS = 1000;
/** A longer silence is a gap: a mean over it would hide what happened. */
const LONGEST_STEP_MS = 15_000;
/** Over a shorter step, one request would look like a spike. */
const SHORTEST_STEP_MS = 1000;
/** "Now" is a mean over about this long, so that the figures can be read. */
const RECENT_MS = 10_000;

/** @type {Point[]} */
export const points = [];
/** An unbroken run of polls that ends with the latest. @type {Snapshot[]} */
let run = [];

/** A poll has failed. */
export function interrupt() {
  run = [];
}

/** @param {Status} before @param {Status} after */
function continues(before, after) {
  const step = after.time_ms - before.time_ms;
  const isRestart = before.started !== after.started || after.requests.total < before.requests.total;
  return !isRestart && step >= 0 && step <= LONGEST_STEP_MS;
}

/** Whether this tab has missed something that the gateway remembers. @param {Status} status */
export function hasMissed(status) {
  const before = run.at(-1)?.status;
  return !before || !continues(before, status);
}

/** @param {Status} status @returns {Sample} */
const sampleOf = ({ time_ms, requests }) => ({ ...requests, time_ms });

/** @param {Sample} before @param {Sample} after */
function plot(before, after) {
  const step = after.time_ms - before.time_ms;
  if (step > LONGEST_STEP_MS) return;
  const rate = (/** @type {Series} */ name) => (Math.max(0, after[name] - before[name]) * 1000) / step;
  const rates = { allowed: rate("allowed"), queued: rate("queued"), refused: rate("refused") };
  points.push({ from: before.time_ms, time: after.time_ms, ...rates });
  if (points.length > MOST_POINTS) points.shift();
}

/** Only this tab still knows what came before a restart, so that stays. @param {Snapshot} snapshot */
function catchUp({ status, samples = [] }) {
  const earlier = samples.filter((sample) => sample.time_ms <= status.time_ms - SHORTEST_STEP_MS);
  const known = [...earlier, sampleOf(status)];
  while ((points.at(-1)?.time ?? 0) > known[0].time_ms) points.pop();
  earlier.forEach((sample, at) => plot(sample, known[at + 1]));
}

/** @param {Snapshot} snapshot */
export function record(snapshot) {
  const [before, after] = [run.at(-1)?.status, snapshot.status];
  if (!before || hasMissed(after)) {
    catchUp(snapshot);
    run = [snapshot];
    return;
  }
  if (after.time_ms - before.time_ms < SHORTEST_STEP_MS) return;
  plot(sampleOf(before), sampleOf(after));
  run.push(snapshot);
  while (run[1].status.time_ms <= after.time_ms - RECENT_MS && run.length > 2) run.shift();
}

/**
 * How fast a total has grown of late, each second; `null` until two polls in a row tell.
 *
 * @param {(snapshot: Snapshot) => number | undefined} total
 */
export function recentRate(total) {
  if (run.length < 2) return null;
  const [first, last] = [run[0], run[run.length - 1]];
  const growth = (total(last) ?? 0) - (total(first) ?? 0);
  // A reload can start a limit's or an upstream's totals again.
  return (Math.max(0, growth) * 1000) / (last.status.time_ms - first.status.time_ms);
}
