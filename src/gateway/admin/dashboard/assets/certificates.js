// What is wrong with the certificates that the gateway orders.

/** @typedef {{ host: string, state: string, error: string | null }} Certificate */

const MOST_NAMED = 3;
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
    const hosts = some.slice(0, MOST_NAMED).map(({ host }) => host);
    if (some.length > MOST_NAMED) hosts.push(`${some.length - MOST_NAMED} more`);
    const cause = some.slice(0, 1).map(({ host, error }) => (error ? ` For ${host}: ${error}` : ""));
    return some.length ? [[`${text} ${hosts.join(", ")}.${cause.join("")}`, tone]] : [];
  });
}
