// One client across all that can refuse it, kept up to date while it is open.

/** @import { Client, Count, Snapshot, Subject } from "./types.js" */
import * as api from "./api.js";
import { liftBan, proposeBan } from "./bans.js";
import { button, byId, h, inputById, show } from "./dom.js";
import { announceChange, confirmed, onLock, showError, toastFailure } from "./feedback.js";
import { amount, count, duration, inShort, keyName, quoted, sentence, visible } from "./format.js";
import { unblock } from "./unblock.js";
import { bar, tag } from "./widgets.js";

/** @type {Record<Client["verdict"], [string, string]>} */
const VERDICTS = {
  refused: ["Refused now", "bad"],
  at_risk: ["May be refused", "warn"],
  unsure: ["Cannot tell for sure", "warn"],
  clear: ["Nothing refuses it now", "good"],
  unknown: ["Nothing is known of this name or key. Check its spelling.", "warn"],
};
/** @type {Record<string, [string, string] | undefined>} */
const STATES = { used_up: ["used up", "bad"], at_limit: ["at its limit", "bad"], queueing: ["queueing", "warn"] };
const MOST_COUNTS = 30;
const MOST_REFUSALS = 3;
const MOST_ADDRESSES = 3;

const [field, error, found] = [inputById("lookup-client"), byId("lookup-error"), byId("found")];
/** @type {Subject | undefined} */
let open;
/** The gateway's clock, in seconds. */
let now = 0;
/** Counts the questions, so that a slow answer cannot replace a later one. */
let asked = 0;
let isAsking = false;

byId("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  const client = field.value.trim();
  if (client) return ask({ client, label: visible(client) });
  close();
  showError(error, "Type an address, a name or a key.", field);
});
onLock(close);

function close() {
  [open, isAsking] = [undefined, false];
  asked += 1;
  field.value = "";
  showError(error, "");
  show(found);
}

/** @param {Snapshot} snapshot @param {boolean} isUrgent It follows a change. */
export function drawClient({ status }, isUrgent) {
  now = status.time_ms / 1000;
  if (open && (isUrgent || !isAsking)) ask(open);
}

/** A listed client, which opens here when pressed. @param {Subject} subject */
export function clientButton(subject) {
  return button(subject.label, { class: "key clip", title: subject.label }, async () => {
    field.value = "";
    await ask(subject);
    found.focus();
  });
}

/** @param {Subject} subject */
async function ask(subject) {
  const turn = ++asked;
  [open, isAsking] = [subject, true];
  const client = await api.client(subject).catch(api.ApiError.from);
  if (turn !== asked) return;
  isAsking = false;
  const hasFailed = client instanceof api.ApiError;
  showError(error, hasFailed ? sentence(client.message) : "");
  show(found, ...(hasFailed ? [] : card(subject, client)));
}

/** @param {Subject} subject @param {Client} client */
function card(subject, client) {
  const { verdict, reasons, notes, limits, refusals, addresses, consumers } = client;
  const [words, tone] = VERDICTS[verdict];
  const others = [...consumers, ...addresses].map(visible).filter((name) => name !== subject.label);
  const counts = limits.toSorted((a, b) => Number(b.state in STATES) - Number(a.state in STATES));
  const bannable = reasons.some(({ cause }) => cause === "banned") ? [] : addresses.slice(0, MOST_ADDRESSES);
  return [
    h("div", "row", h("b", "key grow", subject.label), button("Close", { class: "small" }, close)),
    others.length > 0 && h("p", "note", `Also seen as ${inShort(others)}`),
    h("p", `verdict toned ${tone}`, words),
    h("ul", "reasons", ...reasons.map(({ detail, ban }) => h("li", "row",
      h("span", "grow", visible(sentence(detail))),
      ban !== null && button("Unban", { class: "small" }, () => liftBan(ban, sentence(detail), subject))))),
    h("div", "", ...notes.map((note) => h("p", "note", visible(sentence(note))))),
    h("ul", "rows", ...counts.slice(0, MOST_COUNTS).map((one) => countRow(one, subject))),
    counts.length > MOST_COUNTS && h("p", "note", `And ${count(counts.length - MOST_COUNTS)} more limits.`),
    h("div", "lately", ...refusals.slice(0, MOST_REFUSALS).map(({ ago_ms: ago, limit, cause, why, gateway, route }) =>
      h("p", "note", `Refused ${duration(ago / 1000)} ago ${cause === "limit" ? `by “${limit}”` : quoted(why)}`,
        route && ` on “${route}”`, gateway && ` at ${gateway}`))),
    h("div", "actions",
      reasons.some(({ clears }) => clears) && button("Unblock…", { class: "unblock" }, () => unblock(subject)),
      ...bannable.map((address) =>
        button(`Ban ${address}…`, { class: "danger", "data-key": address }, () => proposeBan(address)))),
  ];
}

/** @param {Count} one @param {Subject} subject */
function countRow(one, subject) {
  const { name, id, key, state, limit: whole, remaining, reset, plan, routes } = one;
  const figure = (/** @type {number} */ value) => amount(value, one, count);
  const isCounted = whole !== null && remaining !== null;
  const left = isCounted ? `${figure(remaining)} of ${figure(whole)} left` : state === "unlimited" ? "Unlimited" : "Unknown";
  const flag = one.dry_run ? ["dry run", ""] : STATES[state];
  const notes = [
    key !== null && keyName(key, id) !== subject.label && `for ${keyName(key, id)}`,
    one.own_terms ? "its own terms" : plan !== null && `${one.plan_known ? "plan" : "if its plan is"} ${plan}`,
    routes.length > 0 && `on ${routes.map((route) => `“${route}”`).join(", ")}`,
    one.aggregate && "shared with other clients",
    one.missing_key && "for requests with no key",
    one.local_share && "this gateway's share",
    reset !== null && remaining !== whole && `full again in ${duration(reset - now)}`,
  ];
  return h("li", { "data-key": `${name} ${id} ${plan} ${whole}` },
    h("div", "row", h("span", "grow", `${left} in `, h("b", "", name)), flag && tag(flag[0], flag[1]),
      reset !== null && remaining !== whole && button("Reset…", { class: "small reset" }, () => resetCount(one, subject))),
    isCounted && bar(remaining / Math.max(1, whole), 0),
    h("p", "note", notes.filter(Boolean).join(" · ")));
}

/** @param {Count} one @param {Subject} subject */
async function resetCount({ name, id, key, aggregate }, subject) {
  const label = key === null ? subject.label : keyName(key, id);
  const text = `The limit ${name} forgets this count and any ban of it.${aggregate ? " Other clients share the count." : ""}`;
  if (!(await confirmed({ title: `Reset ${label}?`, text, verb: "Reset" }))) return;
  try {
    await api.reset(name, id);
    announceChange(`${label} is reset in ${name}.`);
  } catch (thrown) {
    const { status, field: culprit, message } = api.ApiError.from(thrown);
    // The gateway's own 503 says that it has done its part.
    if (status === 503 && message.startsWith("Redis") && !culprit) announceChange(sentence(message), "warn");
    else toastFailure(`reset ${label}`, message);
  }
}
