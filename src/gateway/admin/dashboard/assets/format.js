// Numbers, times and rules in words.

/** @import { Limit } from "./types.js" */

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const short = (value) => SHORT.format(value);

const MOST_NAMED = 3;
const NOUNS = { requests: "", llm_tokens: " tokens", messages: " messages" };
const SIZES = ["B", "kB", "MB", "GB", "TB", "PB"];

/** With its unit, unless that is requests. @param {number} value @param {Pick<Limit, "unit">} limit */
export function amount(value, { unit }, number = short) {
  if (unit !== "bytes") return number(value) + NOUNS[unit];
  const power = Math.min(SIZES.length - 1, Math.floor(Math.log10(Math.max(1, value * 1.0005)) / 3));
  return `${short(value / 1000 ** power)} ${SIZES[power]}`;
}

/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function rate(value) {
  if (value === 0 || value >= 100) return value < 100_000 ? count(value) : short(value);
  return value < 0.1 ? "<0.1" : value.toFixed(1);
}

/** Never rounds to none or to all. @param {number} share */
export function percent(share) {
  if (share > 0 && share < 0.01) return "under 1%";
  return share > 0.99 && share < 1 ? "over 99%" : `${Math.round(share * 100)}%`;
}

/** In the browser's time zone. @param {number} ms */
export const clock = (ms) => CLOCK.format(ms);

/** In up to two units, so that it is never rounded by more than a little. @param {number} seconds */
export function duration(seconds) {
  const [minutes, hours] = [Math.round(seconds / 60), Math.round(seconds / 3600)];
  const rest = (/** @type {number} */ value, /** @type {string} */ unit) => (value ? ` ${value} ${unit}` : "");
  if (seconds < 90) return `${Math.max(0, Math.round(seconds))} s`;
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h${rest(minutes % 60, "min")}`;
  return `${count(Math.floor(hours / 24))} days${rest(hours % 24, "h")}`;
}

/** The API quotes with backticks. @param {string} text */
export const quoted = (text) => text.replace(/`([^`]*)`/g, "“$1”");

/** The API's details begin in lower case. @param {string} detail */
export const sentence = (detail) => `${quoted(detail).replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1))}.`;

/** @param {string[]} names */
export const inShort = (names) =>
  [...names.slice(0, MOST_NAMED), ...(names.length > MOST_NAMED ? [`${count(names.length - MOST_NAMED)} more`] : [])].join(", ");

/** Shows the characters that would be invisible, or reverse the text. @param {string} key */
export const visible = (key) =>
  key.replace(/[\p{Cc}\p{Cf}]/gu, (odd) => `\\u{${odd.codePointAt(0)?.toString(16)}}`) || "(empty)";

/** Keys that are cut short may all start alike, so the end of the id tells them apart. @param {string} key @param {string} id */
export const keyName = (key, id) => visible(key.includes("…") ? `${key} #${id.slice(-4)}` : key);

/** @param {Limit} limit */
export const allowance = (limit) => limit.rate ?? `${count(limit.limit)} at once`;

/** @param {string} part */
const keyPart = (part) => (part === "ip" ? "address" : part.replace(/^header:/, ""));

/** @param {Limit} limit */
export function rule(limit) {
  const parts = limit.key.filter((part) => part !== "global").map(keyPart);
  return `${allowance(limit)} ${parts.length ? `per ${parts.join(" + ")}` : "for all"}`;
}
