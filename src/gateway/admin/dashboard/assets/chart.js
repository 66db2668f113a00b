// The chart of allowed, queued and refused, read by pointer or by arrow keys.

/** @import { Point } from "./history.js" */
import { byId, h, inputById, show, svg } from "./dom.js";
import { clock, rate, short } from "./format.js";
import { points } from "./history.js";
import { SERIES, swatch } from "./widgets.js";

const MARGIN = { left: 38, right: 8, top: 24, bottom: 22 };
const TICK_SECONDS = [15, 30, 60, 120, 300, 600, 900];
const LATEST_MS = 6000;
const TICK_WIDTH = 90;
const READOUT_WIDTH = 170;

/** @typedef {{ x: (time: number) => number, y: (rate: number) => number }} Scales */

const [chart, span] = [byId("chart"), inputById("span")];
let [now, started] = [0, 0];
/** The time being read. It stays on its point as the chart moves. @type {number | null} */
let cursor = null;

const start = () => now - Number(span.value) * 60_000;
const inView = () => points.filter((point) => point.time >= start());

/** @param {Point[]} shown @param {number} time */
function nearest(shown, time) {
  const distances = shown.map((point) => Math.abs(point.time - time));
  return distances.indexOf(Math.min(...distances));
}

export function startChart() {
  new ResizeObserver(() => drawChart()).observe(chart);
  span.onchange = () => drawChart();
  /** @param {number | null} time */
  const read = (time) => {
    cursor = time;
    drawChart();
  };
  chart.onpointermove = chart.onpointerdown = (event) => {
    const { left, width } = chart.getBoundingClientRect();
    const share = (event.clientX - left - MARGIN.left) / (width - MARGIN.left - MARGIN.right);
    read(start() + share * (now - start()));
  };
  // A finger leaves as soon as it lifts, and should still see what it tapped.
  chart.onpointerleave = (event) => event.pointerType === "touch" || read(null);
  chart.onblur = () => read(null);
  chart.onfocus = () => read(cursor ?? now);
  chart.onkeydown = (event) => {
    const shown = inView();
    const [at, last] = [nearest(shown, cursor ?? now), shown.length - 1];
    /** @type {Record<string, number | undefined>} */
    const moves = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last };
    const to = moves[event.key];
    if (event.key === "Escape") read(null);
    if (to === undefined || last < 0 || event.altKey || event.metaKey) return;
    event.preventDefault();
    read(shown[Math.min(last, Math.max(0, to))].time);
  };
}

/**
 * @param {number} [time] The gateway's clock, if it has moved.
 * @param {number} [since] When the gateway started.
 */
export function drawChart(time = now, since = started) {
  [now, started] = [time, since];
  const [shown, width, height] = [inView(), chart.clientWidth, chart.clientHeight];
  if (!width) return;
  const peak = Math.max(1, ...shown.flatMap((point) => SERIES.map(([name]) => point[name])));
  const step = roundStep(peak / 4);
  const levels = Array.from({ length: Math.ceil(peak / step) + 1 }, (_, at) => at * step);
  const [across, up] = [width - MARGIN.left - MARGIN.right, height - MARGIN.top - MARGIN.bottom];
  /** @type {Scales} */
  const scales = {
    x: (at) => MARGIN.left + across * Math.max(0, (at - start()) / (now - start())),
    y: (value) => MARGIN.top + up * (1 - value / levels[levels.length - 1]),
  };
  const runs = unbroken(shown);
  const at = nearest(shown, cursor ?? now);
  const point = cursor === null ? undefined : shown[at];
  show(chart,
    svg("svg", { "aria-hidden": "true" },
      svg("g", "", ...gaps(runs, scales)),
      svg("g", "", ...rateAxis(levels, scales)),
      svg("g", "", ...timeAxis(across, scales)),
      ...lines(runs, scales),
      point && marker(point, scales)),
    point && readout(point, scales.x(point.time), width));
  chart.ariaValueMax = String(Math.max(0, shown.length - 1));
  chart.ariaValueNow = String(Math.max(0, at));
  chart.ariaValueText = shown[at] ? inWords(shown[at]) : "No data yet";
}

/** 1, 2 or 5 times a power of ten. @param {number} least */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** @param {Point[]} shown */
function unbroken(shown) {
  /** @type {Point[][]} */
  const runs = [];
  shown.forEach((point, at) => {
    if (shown[at - 1]?.time === point.from) runs[runs.length - 1].push(point);
    else runs.push([point]);
  });
  return runs;
}

/** Shades the time that has no data, so that it cannot pass for no traffic. @param {Point[][]} runs @param {Scales} scales */
function gaps(runs, { x, y }) {
  const ends = [start(), ...runs.map((run) => run[run.length - 1].time)];
  return ends.flatMap((from, at) => {
    const to = runs[at]?.[0].from ?? now;
    const [width, height] = [x(to) - x(from), y(0) - MARGIN.top];
    // The latest step is drawn once it is over, and every gateway has told of it.
    if (to - from < (at === runs.length && at > 0 ? LATEST_MS : 1000)) return [];
    const isFirst = from < started && to <= (points[0]?.from ?? now);
    const words = isFirst && width > 200 ? "Before the gateway started" : "No data";
    const middle = { x: x(from) + width / 2, y: MARGIN.top + 16, "text-anchor": "middle" };
    return svg("g", "",
      svg("rect", { class: "gap", x: x(from), y: MARGIN.top, width, height }),
      width > 56 && svg("text", middle, words));
  });
}

/** @param {number[]} levels @param {Scales} scales */
function rateAxis(levels, { x, y }) {
  return [
    svg("text", { x: 0, y: 10 }, "requests a second"),
    ...levels.flatMap((level) => [
      svg("path", { class: "grid", d: `M${x(start())} ${Math.round(y(level)) + 0.5}H${x(now)}` }),
      svg("text", { x: MARGIN.left - 8, y: y(level) + 4, "text-anchor": "end" }, short(level)),
    ]),
  ];
}

/** @param {number} across @param {Scales} scales */
function timeAxis(across, { x, y }) {
  const least = ((now - start()) / 1000) * (TICK_WIDTH / across);
  const step = 1000 * (TICK_SECONDS.find((seconds) => seconds >= least) ?? 1800);
  const labels = [];
  for (let time = Math.ceil(start() / step) * step; time <= now; time += step) {
    const place = { x: x(time), y: y(0) + 17, "text-anchor": "middle" };
    const text = clock(time).slice(0, step < 60_000 ? 8 : 5);
    if (x(now) - x(time) > 18) labels.push(svg("text", place, text));
  }
  return labels;
}

/** @param {Point[][]} runs @param {Scales} scales */
function lines(runs, { x, y }) {
  return SERIES.map(([name]) =>
    svg("g", name, ...runs.flatMap((run) => {
      // A red line along the floor would look like trouble.
      if (name !== "allowed" && run.every((point) => point[name] === 0)) return [];
      const corners = run.map((point) => `L${x(point.time).toFixed(1)} ${y(point[name]).toFixed(1)}`);
      const d = `M${x(run[0].from)} ${y(run[0][name])}${corners.join("")}`;
      return [
        svg("path", { class: "area", d: `${d}V${y(0)}H${x(run[0].from)}Z` }),
        svg("path", { class: "stroke", d }),
      ];
    })));
}

/** @param {Point} point @param {Scales} scales */
function marker(point, { x, y }) {
  const cx = x(point.time);
  return svg("g", "",
    svg("path", { class: "cursor", d: `M${cx} ${MARGIN.top}V${y(0)}` }),
    ...SERIES.map(([name]) => svg("circle", { class: name, cx, cy: y(point[name]), r: 4 })));
}

/** @param {Point} point @param {number} x @param {number} width */
function readout(point, x, width) {
  const box = h("div", "readout", h("b", "", clock(point.time)),
    ...SERIES.map(([name, label]) =>
      h("div", `row ${name}`, swatch(), label, h("b", "end", `${rate(point[name])}/s`))));
  const left = x > width / 2 ? x - READOUT_WIDTH - 12 : x + 12;
  box.style.left = `${Math.max(0, Math.min(left, width - READOUT_WIDTH))}px`;
  return box;
}

/** @param {Point} point */
function inWords(point) {
  const rates = SERIES.map(([name]) => `${rate(point[name])} ${name}`);
  return `${clock(point.time)}: ${rates.join(", ")} a second`;
}
