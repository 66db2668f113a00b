// Who is being refused and why, whatever refuses them, with the ways to unblock or ban them.

/** @import { Limit, Refusal, Snapshot, Subject } from "./types.js" */
import { proposeBan } from "./bans.js";
import { clientButton } from "./client.js";
import { button, byId, h, show } from "./dom.js";
import { allowance, count, keyName, quoted, visible } from "./format.js";
import { unblock } from "./unblock.js";
import { Pager, empty, tag } from "./widgets.js";

/** Of the other causes, Unblock could lift none. */
const LIFTABLE = ["limit", "banned", "connection_rate", "paced_handshake"];

const pager = new Pager(5, draw);
/** @type {Snapshot | undefined} */
let latest;
/**
 * A client stays in the list for up to a minute after it is unblocked. This holds the time of its
 * last refusal at the poll after that, since a later one means that it is blocked again.
 * @type {Map<string, number | undefined>}
 */
const unblocked = new Map();

/** @param {Refusal} row */
const idOf = ({ cause, limit, id, client }) => `${cause} ${limit} ${id ?? client}`;

/** @param {Snapshot} snapshot */
export function drawRefused(snapshot) {
  latest = snapshot;
  for (const [id, before] of unblocked) {
    const last = snapshot.refusals.clients.find((row) => idOf(row) === id)?.last_ms;
    if (last === undefined || last > (before ?? last)) unblocked.delete(id);
    else unblocked.set(id, last);
  }
  draw();
}

function draw() {
  if (!latest) return;
  const { refusals: { clients, more }, limits, bans, isPartial } = latest;
  const banned = new Set(bans.bans.map((ban) => ban.id));
  const byName = new Map(limits.map((limit) => [limit.name, limit]));
  const none = empty(`Nobody has been refused of late${isPartial ? " by the gateways that report" : ""}.`);
  const each = (/** @type {Refusal} */ one) => row(one, byName.get(one.limit ?? ""), banned);
  show(byId("refused"), ...(clients.length ? pager.list("rows", clients, each) : [none]),
    more > 0 && h("p", "note", `At least ${count(more)} more are not listed. Look a client up to see its refusals.`));
}

/** @param {Refusal} refusal @param {Limit} [limit] */
function why({ cause, why: words, limit: name, counts: [refuser] }, limit) {
  if (cause !== "limit" || !limit || !refuser) return [quoted(words), name && ` (${name})`];
  const usual = refuser.plan !== null && limit.plans.includes(refuser.plan) ? `the ${refuser.plan} plan` : allowance(limit);
  return [h("b", "", limit.name), ` · over ${refuser.own_terms ? "its own terms" : usual}`, refuser.aggregate && ", shared"];
}

/** @param {Refusal} refusal @param {Limit | undefined} limit @param {Set<string>} banned */
function row(refusal, limit, banned) {
  const { cause, client, id, consumer, network, refused } = refusal;
  const isAddress = id === null || client === network;
  /** @type {Subject} */
  const subject = isAddress ? { client, label: client } : { client: id, label: keyName(client, id) };
  const isShutOut = [network.replace("/", "-"), `${network}-32`].some((ban) => banned.has(ban));
  const isBanned = isShutOut || banned.has(`${refusal.limit}~${id?.replace("id:", "")}`);
  const from = [
    consumer !== null && consumer !== client && visible(consumer),
    !isAddress && `from ${network}${refusal.other_addresses ? " and others" : ""}`,
  ].filter(Boolean);
  const lift = async () => (await unblock(subject)) && unblocked.set(idOf(refusal), undefined);
  return h("li", { "data-key": idOf(refusal) },
    h("div", "row", clientButton(subject),
      isBanned ? tag("banned", "bad") : unblocked.has(idOf(refusal)) && tag("unblocked", "good"),
      h("b", "end toned refused", count(refused))),
    h("div", "row",
      h("div", "grow note", h("p", "", ...why(refusal, limit)), from.length > 0 && h("p", "", from.join(" · "))),
      LIFTABLE.includes(cause) && button("Unblock", { class: "small unblock", "aria-label": `Unblock ${subject.label}` }, lift),
      !isShutOut && cause !== "banned" && button("Ban…", { class: "small danger", "aria-label": `Ban ${network}` }, () => proposeBan(network))));
}
