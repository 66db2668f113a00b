// Who is being refused and why, across all limits, with the way to unblock them.

/** @import { Heavy, Limit, Snapshot } from "./types.js" */
import * as api from "./api.js";
import { button, byId, h, show } from "./dom.js";
import { announceChange, confirmed, toast } from "./feedback.js";
import { allowance, count, rule, sentence, visible } from "./format.js";
import { keyButton } from "./lookup.js";
import { Pager, empty, tag } from "./widgets.js";

/** @typedef {{ id: string, limit: Limit, heavy: Heavy, isBanned: boolean }} Refusal */

const pager = new Pager(6, draw);
/** @type {Refusal[]} */
let refusals = [];
/**
 * A key's refusals stay in the list for up to a minute after it is unblocked. This holds how many
 * it had at the last poll, since more mean that it is blocked again.
 * @type {Map<string, number>}
 */
const unblocked = new Map();

/** @param {Snapshot} snapshot */
export function drawRefused({ limits, bans }) {
  const banned = new Set(bans.bans.map((ban) => ban.id));
  refusals = limits.filter((limit) => !limit.dry_run).flatMap((limit) =>
    limit.heaviest.filter((heavy) => heavy.refused > 0).map((heavy) => {
      const id = `${limit.name}~${heavy.id.replace("id:", "")}`;
      return { id, limit, heavy, isBanned: banned.has(id) };
    }));
  refusals.sort((a, b) => b.heavy.refused - a.heavy.refused || a.id.localeCompare(b.id));
  for (const [id, before] of unblocked) {
    const refused = refusals.find((refusal) => refusal.id === id)?.heavy.refused;
    if (refused === undefined || refused > before) unblocked.delete(id);
    else unblocked.set(id, refused);
  }
  draw();
}

function draw() {
  const none = empty("No limit has refused anyone of late.");
  show(byId("refused"), ...(refusals.length ? pager.list("rows", refusals, row) : [none]));
}

/** @param {Refusal} refusal */
function row(refusal) {
  const { id, limit, heavy, isBanned } = refusal;
  const hasOwnRate = heavy.plan !== null && limit.plans.includes(heavy.plan);
  const usual = hasOwnRate ? `the ${heavy.plan} plan` : allowance(limit);
  const why = `over ${heavy.own_terms ? "its own terms" : usual}`;
  const label = `Unblock ${visible(heavy.key)} in ${limit.name}`;
  return h("li", { class: "row", "data-key": id },
    h("div", "grow",
      h("div", "row", keyButton(limit, heavy),
        unblocked.has(id) ? tag("unblocked", "good") : isBanned && tag("banned", "bad")),
      h("p", { class: "note clip", title: `${limit.name}: ${rule(limit)}` }, h("b", "", limit.name), ` · ${why}`)),
    h("div", "end", h("b", "toned refused", count(heavy.refused)), h("span", "note", `of ${count(heavy.requests)}`)),
    button("Unblock", { class: "unblock", "aria-label": label }, () => unblock(refusal)));
}

/** The list moves under the pointer, so the question names who was clicked. @param {Refusal} refusal */
async function unblock({ id, limit, heavy }) {
  const key = visible(heavy.key);
  const effect = limit.algorithm === "concurrency"
    ? "lifts any ban of it; its requests in progress keep their places"
    : "forgets its count and any ban, so it starts again with a full allowance";
  const text = `The limit ${limit.name} ${effect}.`;
  if (!(await confirmed({ title: `Unblock ${key}?`, text, verb: "Unblock" }))) return;
  try {
    await api.reset(limit.name, [heavy.id]);
    unblocked.set(id, Infinity);
    announceChange(`${key} is reset in ${limit.name}.`);
  } catch (error) {
    toast(`Could not unblock ${key}. ${sentence(api.ApiError.from(error).message)}`, "bad");
  }
}
