// The bans in force, and the form that adds more.

/** @import { Ban, MadeBans, Snapshot, Subject } from "./types.js" */
import * as api from "./api.js";
import { button, byId, h, inputById, show } from "./dom.js";
import { announceChange, confirmed, onLock, showError, toastFailure } from "./feedback.js";
import { Filter } from "./filter.js";
import { count, duration, keyName, sentence, visible } from "./format.js";
import { remainder } from "./unblock.js";
import { Pager, empty } from "./widgets.js";

const FEW = 5;
const [form, error, filter] = [byId("ban"), byId("ban-error"), new Filter(inputById("ban-filter"), draw)];
const [ip, length, reason] = ["ban-ip", "ban-duration", "ban-reason"].map(inputById);
const pager = new Pager(FEW, draw);
/** @type {Snapshot | undefined} */
let latest;
form.oninput = () => showError(error, "");
onLock(() => showError(error, ""));

/** @param {Snapshot} snapshot */
export function drawBans(snapshot) {
  latest = snapshot;
  draw();
}

/** Fills in the form, and leaves the length to the operator. @param {string} address */
export function proposeBan(address) {
  ip.value = address;
  showError(error, "");
  length.focus();
  length.select();
}

/** @param {Ban} ban */
const who = (ban) => ban.ip?.replace(/(\.\d+)\/32$|\/128$/, "$1") ?? keyName(ban.key ?? "(not seen yet)", ban.id);

/** @param {number} total */
const many = (total) => `${count(total)} addresses or networks`;

/** @param {Ban} ban */
function why(ban) {
  if (ban.source === "operator") return ban.reason ? visible(ban.reason) : "by an operator";
  return `by ${ban.limit}${ban.scope === "address" ? ", on every route" : ""}`;
}

/** @param {Ban} ban @param {number} now */
const terms = (ban, now) => `${duration(ban.until - now)} left · ${why(ban)}`;

/** @param {Ban} ban @returns {Subject} */
const subjectOf = (ban) => ({ client: ban.ip ?? `id:${ban.id.split("~")[1]}`, limit: ban.limit, label: who(ban) });

function draw() {
  if (!latest) return;
  const [{ bans, total }, now] = [latest.bans, latest.status.time_ms / 1000];
  const found = bans.filter((ban) => filter.matches(`${who(ban)} ${why(ban)}`, ban.id));
  const inMemory = latest.gateways.slice(1).flatMap(({ report }) => report?.limits ?? []).filter(({ store }) => store === "memory");
  const elsewhere = inMemory.reduce((sum, limit) => sum + limit.banned, 0);
  const none = empty(bans.length ? "No listed ban matches." : `Nobody is banned${elsewhere ? " at this gateway" : ""}.`);
  filter.input.hidden &&= bans.length <= FEW;
  show(byId("ban-count"), count(total));
  show(byId("bans"),
    ...(found.length ? pager.list("rows", found, (ban) => row(ban, now)) : [none]),
    total > bans.length && h("p", "note", `${count(total - bans.length)} more are not listed; look them up by key.`),
    elsewhere > 0 && h("p", "note", `Other gateways have banned ${count(elsewhere)} by limits in their own memory.`));
}

/** @param {Ban} ban @param {number} now */
function row(ban, now) {
  return h("li", { class: "row", "data-key": ban.id },
    h("div", "grow",
      h("p", { class: "key clip", title: who(ban) }, who(ban)),
      h("p", "note", terms(ban, now))),
    button("Unban", { "aria-label": `Unban ${who(ban)}` }, () => liftBan(ban.id, `${who(ban)}: ${terms(ban, now)}.`, subjectOf(ban))));
}

/** @param {string} id @param {string} description @param {Subject} subject Whom it is lifted for. */
export async function liftBan(id, description, subject) {
  const isOfLimit = id.includes("~");
  const whom = isOfLimit ? subject.label : who({ id, source: "operator", until: 0, ip: id.replace("-", "/") });
  const text = `${visible(description)} Only this ban is lifted${isOfLimit ? ", and the count stays" : ""}.`;
  if (!(await confirmed({ title: `Unban ${whom}?`, text, verb: "Unban" }))) return;
  try {
    await api.unban(id);
  } catch (thrown) {
    return toastFailure(`unban ${whom}`, api.ApiError.from(thrown).message);
  }
  const rest = await api.client(subject).then((client) => remainder(subject.label, client), () => "");
  announceChange(`The ban on ${whom} is lifted. ${rest}`.trim(), rest && "warn");
}

/** @param {Ban[]} [some] */
function listed(some = []) {
  const now = (latest?.status.time_ms ?? 0) / 1000;
  const lines = some.slice(0, FEW).map((ban) => `${who(ban)}: ${terms(ban, now)}`);
  return some.length > FEW ? [...lines, `And ${count(some.length - FEW)} more.`] : lines;
}

/** The gateway has checked the bans, and says what they would change. @param {string[]} ips @param {string} length @param {MadeBans} plan */
function ask(ips, length, { kept, replaced }) {
  const one = ips[0].includes("/") ? "Every address in this network" : "This address";
  const whom = ips.length > 1 ? `Every address in the list, from ${ips[0]} to ${ips.at(-1)},` : one;
  return confirmed({
    title: `Ban ${ips.length > 1 ? many(ips.length) : ips[0]} for ${length}?`,
    text: `${whom} is shut out of every route until the ban ends or is lifted.`,
    lists: { "These longer bans stay as they are": listed(kept), "These bans are extended": listed(replaced) },
    verb: "Ban",
    isDrastic: true,
  });
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const ips = [...new Set(ip.value.split(/[\s,;]+/).filter(Boolean))];
  const wanted = { ips, duration: length.value.trim(), reason: reason.value.trim() || undefined };
  if (!ips.length) return showError(error, "Type an address, or a network such as 192.0.2.0/24.", ip);
  if (!wanted.duration) return showError(error, "Type a length of time, such as 15min or 1h.", length);
  showError(error, "");
  try {
    const plan = await api.ban(wanted, true);
    if (!plan.total) return showError(error, `A longer ban is in force, and stays. ${listed(plan.kept).join("; ")}. Unban it first to shorten it.`, length);
    if (!(await ask(ips, wanted.duration, plan))) return;
    const { bans: [first], total, kept = [] } = await api.ban(wanted);
    ip.value = reason.value = "";
    const made = total > 0 && `${total > 1 ? `${many(total)} are` : `${who(first)} is`} banned for ${wanted.duration}.`;
    announceChange([made, kept.length > 0 && `Longer bans stay on ${count(kept.length)}.`].filter(Boolean).join(" "));
  } catch (thrown) {
    const { message, field } = api.ApiError.from(thrown);
    showError(error, sentence(message), [ip, length, reason].find((input) => input.name === field));
  }
});
