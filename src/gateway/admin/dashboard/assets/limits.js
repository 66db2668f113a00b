// A card for each limit, with its heaviest keys.

/** @import { Heavy, Limit, Snapshot } from "./types.js" */
import { byId, h, inputById, show } from "./dom.js";
import { amount, count, rule, short } from "./format.js";
import { keyButton } from "./lookup.js";
import { Pager, bar, empty, tag } from "./widgets.js";

const KEYS_IN_A_CARD = 4;
/** When the filter leaves one limit, there is room for more. */
const KEYS_IN_A_LONE_CARD = 20;

const filter = inputById("limit-filter");
const pager = new Pager(12, draw);
/** @type {Limit[]} */
let limits = [];
filter.oninput = draw;

/** 2 if it refuses, 1 if it is in use, else 0: coarse, so that cards seldom move. @param {Limit} limit */
const urgency = ({ heaviest }) =>
  Number(heaviest.length > 0) + Number(heaviest.some((heavy) => heavy.refused > 0));

/** @param {Snapshot} snapshot */
export function drawLimits(snapshot) {
  limits = snapshot.limits.toSorted((a, b) => urgency(b) - urgency(a));
  draw();
}

function draw() {
  const wanted = filter.value.trim().toLowerCase();
  const matches = (/** @type {string} */ text) => text.toLowerCase().includes(wanted);
  const found = limits.flatMap((limit) => {
    if (matches(limit.name)) return limit;
    const heaviest = limit.heaviest.filter((heavy) => matches(heavy.key));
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
      h("h3", { class: "grow clip", title: name }, name),
      limit.store === "redis" && tag("Redis"),
      waiting > 0 && tag(`${count(waiting)} waiting`, "warn"),
      limit.dry_run ? tag("dry run") : urgency(limit) === 2 && tag("refusing", "bad")),
    h("p", { class: "note clip", title: terms }, terms),
    keys.length ? h("ul", "", ...keys) : empty("No recent requests."),
    h("p", "note", `In all: ${sums.filter(Boolean).join(" · ")}`));
}

/** @param {Limit} limit @param {Heavy} heavy @param {Heavy} first */
function keyRow(limit, heavy, first) {
  const { requests, refused, units } = heavy;
  const verb = limit.dry_run ? "over" : "refused";
  const ofRequests = limit.unit === "requests";
  return h("li", { "data-key": heavy.id },
    h("div", "row", keyButton(limit, heavy), heavy.plan && tag(heavy.plan),
      h("span", "end",
        refused > 0 && h("span", "toned refused", `${short(refused)} ${verb}${ofRequests ? " of" : ","} `),
        h("b", "", amount(ofRequests ? requests : units, limit)))),
    ofRequests
      ? bar((requests - refused) / first.requests, refused / first.requests)
      : bar(units / Math.max(1, first.units), 0));
}
