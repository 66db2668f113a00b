// Numbers, times and rules in words.

/** @import { Limit } from "./types.js" */

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const short = (value) => SHORT.format(value);

const NOUNS = { requests: "", llm_tokens: " tokens", messages: " messages" };
const SIZES = ["B", "kB", "MB", "GB", "TB", "PB"];

/** With its unit, unless that is requests. @param {number} value @param {Limit} limit */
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

/** @param {number} seconds */
export function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 90) return `${Math.max(0, Math.round(seconds))} s`;
  if (minutes < 90) return `${minutes} min`;
  return minutes < 48 * 60 ? `${Math.round(minutes / 60)} h` : `${count(minutes / 1440)} days`;
}

/** The API's details begin in lower case and quote with backticks. @param {string} detail */
export const sentence = (detail) =>
  `${detail.replace(/^[a-z]/, (first) => first.toUpperCase()).replace(/`([^`]*)`/g, "“$1”")}.`;

/** Shows the characters that would be invisible, or reverse the text. @param {string} key */
export const visible = (key) =>
  key.replace(/[\p{Cc}\p{Cf}]/gu, (odd) => `\\u{${odd.codePointAt(0)?.toString(16)}}`) || "(empty)";

/** @param {Limit} limit */
export const allowance = (limit) => limit.rate ?? `${count(limit.limit)} at once`;

/** @param {string} part */
export const keyPart = (part) => (part === "ip" ? "address" : part.replace(/^header:/, ""));

/** @param {Limit} limit */
export function rule(limit) {
  const parts = limit.key.filter((part) => part !== "global").map(keyPart);
  return `${allowance(limit)} ${parts.length ? `per ${parts.join(" + ")}` : "for all"}`;
}
