// A card for each limit, with its heaviest keys.

/** @import { Heavy, Limit, Snapshot } from "./types.js" */
import { clientButton } from "./client.js";
import { byId, h, inputById, show } from "./dom.js";
import { Filter } from "./filter.js";
import { amount, count, keyName, rule, short, visible } from "./format.js";
import { Pager, bar, empty, tag } from "./widgets.js";

const KEYS_IN_A_CARD = 4;
/** When the filter leaves one limit, there is room for more. */
const KEYS_IN_A_LONE_CARD = 20;

const filter = new Filter(inputById("limit-filter"), draw);
const pager = new Pager(12, draw);
/** @type {Limit[]} */
let limits = [];

/** 2 if it refuses, 1 if it is in use, else 0: coarse, so that cards seldom move. @param {Limit} limit */
const urgency = ({ heaviest }) =>
  Number(heaviest.length > 0) + Number(heaviest.some((heavy) => heavy.refused > 0));

/** @param {Snapshot} snapshot */
export function drawLimits(snapshot) {
  limits = snapshot.limits.toSorted((a, b) => urgency(b) - urgency(a));
  draw();
}

function draw() {
  const found = limits.flatMap((limit) => {
    if (filter.matches(limit.name)) return limit;
    const heaviest = limit.heaviest.filter(({ key, id, consumer }) => filter.matches(`${keyName(key, id)} ${consumer ?? ""}`, id));
    return heaviest.length ? { ...limit, heaviest } : [];
  });
  const most = found.length === 1 ? KEYS_IN_A_LONE_CARD : KEYS_IN_A_CARD;
  const none = limits.length ? "No limit or heavy key matches." : "The configuration has no limits.";
  show(byId("limit-count"), count(limits.length));
  show(byId("limits"), ...(found.length
    ? pager.list("cards", found, (limit) => card(limit, most))
    : [h("div", "card", empty(none))]));
}

/** @param {Limit} limit @param {number} most */
function card(limit, most) {
  const { name, heaviest, totals, waiting } = limit;
  const terms = `${rule(limit)} · ${limit.algorithm.replaceAll("_", " ")}`;
  const keys = heaviest.slice(0, most).map((heavy) => keyRow(limit, heavy, heaviest[0]));
  const sums = [
    limit.unit !== "requests" && amount(totals.units, limit),
    `${short(totals.allowed)} allowed`,
    totals.queued > 0 && `${short(totals.queued)} queued`,
    totals.refused > 0 && `${short(totals.refused)} refused`,
    totals.would_refuse > 0 && `${short(totals.would_refuse)} would be refused`,
    totals.evictions > 0 && `${short(totals.evictions)} live keys evicted`,
  ];
  return h("li", { class: "card limit", "data-key": name },
    h("div", "row",
      h("h3", "grow", name),
      limit.store === "redis" && tag("Redis"),
      waiting > 0 && tag(`${count(waiting)} waiting`, "warn"),
      limit.dry_run ? tag("dry run") : urgency(limit) === 2 && tag("refusing", "bad")),
    h("p", "note", terms),
    keys.length ? h("ul", "", ...keys) : empty("No recent requests."),
    h("p", "note", `In all: ${sums.filter(Boolean).join(" · ")}`));
}

/** @param {Limit} limit @param {Heavy} heavy @param {Heavy} first */
function keyRow(limit, heavy, first) {
  const { requests, refused, units } = heavy;
  const verb = limit.dry_run ? "over" : "refused";
  const label = keyName(heavy.key, heavy.id);
  // A listed key may be cut short or have several counts, so only its id is sure to find it.
  const subject = heavy.isElsewhere ? { client: heavy.key, label } : { client: heavy.id, limit: limit.name, label };
  const ofRequests = limit.unit === "requests";
  return h("li", { "data-key": heavy.id },
    h("div", "row", clientButton(subject), heavy.consumer && tag(visible(heavy.consumer)), heavy.plan && tag(heavy.plan),
      h("span", "end",
        refused > 0 && h("span", "toned refused", `${short(refused)} ${verb}${ofRequests ? " of" : ","} `),
        h("b", "", amount(ofRequests ? requests : units, limit)))),
    ofRequests
      ? bar((requests - refused) / first.requests, refused / first.requests)
      : bar(units / Math.max(1, first.units), 0));
}
