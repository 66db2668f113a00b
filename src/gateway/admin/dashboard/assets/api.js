// Calls to the admin API. Every URL is relative, so the page works behind a path prefix.

/** @import { Ban, Bans, Client, Fleet, Limit, MadeBans, Network, NewBans, Report, Sample, Status, Surge, Usage } from "./types.js" */
import { currentToken } from "./token.js";

const READ_TIMEOUT_MS = 8000;
/** For a change or a report, which may wait for other servers. */
const LONG_TIMEOUT_MS = 30_000;

export class ApiError extends Error {
  /**
   * @param {string} detail
   * @param {number} status 0 if there was no answer.
   * @param {string} [field] The part of the request that is at fault.
   */
  constructor(detail, status, field) {
    super(detail);
    this.status = status;
    this.field = field;
  }

  /** @param {unknown} thrown */
  static from(thrown) {
    return thrown instanceof ApiError ? thrown : new ApiError(String(thrown), 0);
  }
}

/**
 * @template T
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
async function call(method, path, body) {
  const [headers, token] = [new Headers(), currentToken()];
  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (body) headers.set("Content-Type", "application/json");
  const isQuick = path === "client" || (method === "GET" && !path.startsWith("usage"));
  const signal = AbortSignal.timeout(isQuick ? READ_TIMEOUT_MS : LONG_TIMEOUT_MS);
  const request = { method, headers, signal, body: body && JSON.stringify(body) };
  const response = await fetch(`api/v1/${path}`, request).catch(() => {
    throw new ApiError("the gateway does not answer", 0);
  });
  // A proxy in between may answer with a page of its own.
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const detail = answer?.detail ?? `the answer (${response.status}) is not the gateway's`;
  throw new ApiError(detail, response.status, answer?.field);
}

/** @type {() => Promise<Status>} */
export const status = () => call("GET", "status");

/** @type {() => Promise<{ samples: Sample[] }>} */
export const history = () => call("GET", "history");

/** @type {(top: number) => Promise<{ limits: Limit[] }>} */
export const limits = (top) => call("GET", `limits?top=${top}`);

/** @type {() => Promise<{ networks: Network[] }>} */
export const networks = () => call("GET", "networks?top=20");

/** @type {() => Promise<{ surges: Surge[] }>} */
export const surges = () => call("GET", "surges");

/** @type {(query: { consumer: string, from: string, to: string }) => Promise<Usage>} */
export const usage = (query) => call("GET", `usage?${new URLSearchParams({ ...query, by: "day" })}`);

/** @type {() => Promise<Bans>} */
export const bans = () => call("GET", "bans");

/** @type {() => Promise<Report["refusals"]>} */
export const refusals = () => call("GET", "refusals?top=100");

/** @type {(withHistory: boolean) => Promise<Fleet>} */
export const fleet = (withHistory) => call("GET", `fleet?history=${withHistory}`);

/** @type {(who: { client: string, limit?: string }) => Promise<Client>} */
export const client = ({ client, limit }) => call("POST", "client", { client, limit });

/** @type {(who: { client: string, limit?: string }) => Promise<Client & { only_here: boolean }>} */
export const unblock = ({ client, limit }) => call("POST", "client/unblock", { client, limit });

/** @type {(limit: string, id: string) => Promise<unknown>} */
export const reset = (limit, id) => call("DELETE", `limits/${encodeURIComponent(limit)}/keys/${id}`);

/** No ban is made shorter. @type {(bans: NewBans, isDryRun?: boolean) => Promise<MadeBans>} */
export const ban = (bans, isDryRun) => call("POST", "bans", { ...bans, keep_longer: true, dry_run: isDryRun });

/** @type {(id: string) => Promise<{ covered_by: Ban[] }>} */
export const unban = (id) => call("DELETE", `bans/${encodeURIComponent(id)}`);
