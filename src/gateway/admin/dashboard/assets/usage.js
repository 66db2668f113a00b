// One customer's month from the usage ledger, as a bar for each day.

/** @import { Snapshot, Usage, UsageDay } from "./types.js" */
import * as api from "./api.js";
import { roundStep } from "./chart.js";
import { byId, h, inputById, show, svg } from "./dom.js";
import { onLock, showError } from "./feedback.js";
import { count, sentence, short, visible } from "./format.js";
import { empty } from "./widgets.js";

const MONTHS = 14;
const MONTH = new Intl.DateTimeFormat("en", { month: "long", year: "numeric", timeZone: "UTC" });
/** The plot's edges: across in percent, so that it needs no redrawing at another width, and down in pixels. */
const PLOT = { left: 8, top: 10, bottom: 150 };
/** @type {Record<string, string>} */
const MEASURES = { requests: "Requests", cost: "Cost", llm_tokens: "LLM tokens", bytes: "Bytes", messages: "Messages" };

const [consumer, month, measure] = ["usage-consumer", "usage-month", "usage-measure"].map(inputById);
const [error, found] = [byId("usage-error"), byId("usage-found")];
/** @type {{ name: string, start: Date, usage: Usage } | undefined} */
let shown;
/** Counts the questions, so that a slow answer cannot replace a later one. */
let asked = 0;

/** @param {Date} date @param {number} months @param {number} [day] */
const later = (date, months, day = 1) => new Date(Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + months, day));
/** @param {Date} date */
const dayOf = (date) => date.toISOString().slice(0, 10);

show(measure, ...Object.entries(MEASURES).map(([value, label]) => h("option", { value }, label)));
measure.onchange = draw;
onLock(() => {
  [shown, asked] = [undefined, asked + 1];
  draw();
});
month.onchange = () => shown && ask();
byId("usage-form").addEventListener("submit", (event) => {
  event.preventDefault();
  ask();
});

/** @param {Snapshot} snapshot */
export function drawUsage({ status }) {
  byId("usage").hidden = !status.usage;
  const starts = Array.from({ length: MONTHS }, (_, back) => later(new Date(status.time_ms), -back));
  show(month, ...starts.map((start) => h("option", { value: dayOf(start), "data-key": dayOf(start) }, MONTH.format(start))));
}

async function ask() {
  const [turn, name, start] = [++asked, consumer.value.trim(), new Date(month.value)];
  showError(error, name ? "" : "Type the consumer's name.", consumer);
  if (!name) return;
  show(found, empty("Asking the ledger…"));
  const usage = await api.usage({ consumer: name, from: dayOf(start), to: dayOf(later(start, 1)) }).catch(api.ApiError.from);
  if (turn !== asked) return;
  shown = usage instanceof api.ApiError ? undefined : { name, start, usage };
  if (usage instanceof api.ApiError) showError(error, sentence(usage.message));
  draw();
}

function draw() {
  if (!shown) return show(found);
  const { name, start, usage: { consumers: days, missing } } = shown;
  show(found,
    h("b", "key", visible(name)),
    missing && h("p", "error", `This is partial. ${missing.slice(0, 3).map((gap) => sentence(gap.detail)).join(" ")}`),
    h("p", "", days.length ? `${MONTH.format(start)}: ${inWords(days)}.` : `Nothing is counted for this name in ${MONTH.format(start)}.`),
    days.length > 0 && chart(days, later(start, 1, 0).getUTCDate()),
    days.length > 0 && h("details", "", h("summary", "", "Each day's figures"),
      h("ul", "rows", ...days.map((day) => h("li", "", `${day.day}: ${inWords([day])}`)))));
}

/** @param {UsageDay[]} days */
function inWords(days) {
  const sum = (/** @type {(day: UsageDay) => number} */ of) => days.reduce((total, day) => total + of(day), 0);
  const units = Object.keys(MEASURES).flatMap((unit) => {
    const used = sum((day) => day.units[unit] ?? 0);
    return used ? `${MEASURES[unit].replace(/^[A-Z][a-z]+/, (word) => word.toLowerCase())} ${count(used)}` : [];
  });
  return [`${count(sum((day) => day.requests))} served`, `${count(sum((day) => day.refused))} refused`, ...units].join(", ");
}

/** @param {UsageDay[]} days @param {number} length The days of the month. */
function chart(days, length) {
  /** @param {UsageDay} day */
  const parts = (day) => (measure.value === "requests" ? [day.requests, day.refused] : [day.units[measure.value] ?? 0, 0]);
  const peak = Math.max(1, ...days.map(parts).map(([used, refused]) => used + refused));
  const step = Math.max(1, roundStep(peak / 4));
  const levels = Array.from({ length: Math.ceil(peak / step) + 1 }, (_, at) => at * step);
  const slot = (100 - PLOT.left) / length;
  const x = (/** @type {number} */ day) => `${PLOT.left + slot * (day - 1)}%`;
  const y = (/** @type {number} */ value) => PLOT.bottom - (PLOT.bottom - PLOT.top) * (value / levels[levels.length - 1]);

  const bars = days.map((day) => {
    const [used, refused] = parts(day);
    const place = { x: x(Number(day.day.slice(8)) + 0.15), width: `${0.7 * slot}%` };
    return svg("g", "",
      svg("title", "", `${day.day}: ${inWords([day])}`),
      svg("rect", { ...place, y: PLOT.top, height: PLOT.bottom - PLOT.top }),
      svg("rect", { ...place, class: "allowed", y: y(used), height: y(0) - y(used) }),
      svg("rect", { ...place, class: "refused", y: y(used + refused), height: y(0) - y(refused) }));
  });
  return svg("svg", { role: "img", "aria-label": `${MEASURES[measure.value]} by day. The figures follow.` },
    ...levels.flatMap((level) => [
      svg("line", { x1: x(1), x2: "100%", y1: y(level), y2: y(level) }),
      svg("text", { x: x(1), dx: -6, y: y(level) + 4, "text-anchor": "end" }, short(level)),
    ]),
    ...[1, 5, 10, 15, 20, 25, length].map((day) =>
      svg("text", { x: x(day + 0.5), y: PLOT.bottom + 16, "text-anchor": "middle" }, String(day))),
    ...bars);
}
