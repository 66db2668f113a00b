// Small pieces that several panels use.

/** @import { Series } from "./types.js" */
import { button, h, svg } from "./dom.js";
import { count } from "./format.js";

const MOST_SHOWN = 300;

/** @type {[Series, string][]} */
export const SERIES = [["allowed", "Allowed"], ["queued", "Queued"], ["refused", "Refused"]];

/** A sample of a series' line, for a legend. */
export const swatch = () =>
  svg("svg", "swatch", svg("path", { class: "stroke", d: "M2 4H18" }));

/** @param {string} text @param {string} [tone] */
export const tag = (text, tone = "") => h("span", { class: `tag clip ${tone}`, title: text }, text);

/** @param {string} text */
export const empty = (text) => h("p", "empty", text);

/** Two shares of a width, side by side. @param {number} allowed @param {number} refused */
export function bar(allowed, refused) {
  const percent = (/** @type {number} */ share) => `${(100 * share).toFixed(1)}%`;
  return svg("svg", { class: "bar", "aria-hidden": "true" },
    svg("rect", { class: "allowed", height: "100%", width: percent(allowed) }),
    svg("rect", { class: "refused", height: "100%", x: percent(allowed), width: percent(refused) }));
}

/** Shows the start of a list and more on request, so that a long one cannot stall the page. */
export class Pager {
  /** @param {number} size @param {() => void} redraw */
  constructor(size, redraw) {
    this.size = size;
    this.redraw = redraw;
  }

  /**
   * @template T
   * @param {string} listClass
   * @param {T[]} items
   * @param {(item: T) => HTMLElement} draw
   */
  list(listClass, items, draw) {
    const list = h("ul", listClass, ...items.slice(0, this.size).map(draw));
    const rest = items.length - this.size;
    if (rest <= 0) return [list];
    if (this.size >= MOST_SHOWN) return [list, h("p", "note", `And ${count(rest)} more.`)];
    return [list, button(`Show more (${count(rest)} left)`, { class: "more" }, () => {
      this.size = Math.min(MOST_SHOWN, this.size * 4);
      this.redraw();
    })];
  }
}
