// What is wrong with the certificates that the gateway orders.

import { inShort } from "./format.js";

/** @typedef {{ host: string, state: string, error: string | null }} Certificate */

/** @type {[applies: (one: Certificate) => boolean, text: string, tone: string][]} */
const TROUBLES = [
  [({ state }) => state === "expired", "The certificate has expired for", "bad"],
  [({ state, error }) => state === "missing" && error !== null, "No certificate could be got, so HTTPS fails for", "bad"],
  [({ state, error }) => state === "missing" && error === null, "HTTPS fails until the first certificate comes for", "warn"],
  [({ state }) => state === "expiring", "The certificate ends soon and has not been renewed for", "bad"],
  [({ state, error }) => state === "valid" && error !== null, "The certificate cannot be renewed or saved for", "warn"],
];

/** @param {Certificate[]} all @returns {[text: string, tone: string][]} */
export function certificateAlerts(all) {
  return TROUBLES.flatMap(([applies, text, tone]) => {
    const some = all.filter(applies);
    const hosts = inShort(some.map(({ host }) => host));
    const cause = some.slice(0, 1).map(({ host, error }) => (error ? ` For ${host}: ${error}` : ""));
    return some.length ? [[`${text} ${hosts}.${cause.join("")}`, tone]] : [];
  });
}
