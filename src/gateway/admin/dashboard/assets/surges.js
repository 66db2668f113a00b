// Surges: what each looks like, whom else that would hit, and the rule for it.

/** @import { Snapshot, Surge, SurgeTrait } from "./types.js" */
import { button, byId, h, show } from "./dom.js";
import { toast } from "./feedback.js";
import { clock, count, counted, duration, percent } from "./format.js";

const FEW_TRAITS = 5;
/** The surges that the operator has opened or closed, and those with all their traits shown. */
const [isOpened, hasAllTraits] = [new Map(), new Set()];
/** @type {Snapshot | undefined} */
let latest;

/** @param {Snapshot} snapshot */
export function drawSurges(snapshot) {
  latest = snapshot;
  draw();
}

function draw() {
  if (!latest) return;
  const { surges, status } = latest;
  const [current, past] = [surges.filter((one) => one.ended === null), surges.filter((one) => one.ended !== null)];
  const all = (/** @type {Surge[]} */ some) => some.map((one) => surge(one, status.time_ms / 1000));
  byId("past").hidden = past.length === 0;
  show(byId("surges"), ...all(current));
  show(byId("past-surges"), ...all(past));
}

/** @param {Surge} one @param {number} now */
function surge(one, now) {
  const { upstream, began, ended, requests, shed, gateway } = one;
  const [id, isOn] = [`${upstream} ${began} ${gateway}`, ended === null];
  const isOpen = isOpened.get(id) ?? (isOn && !gateway);
  const lasted = duration((ended ?? now) - began);
  const when = isOn ? `since ${clock(1000 * began)}, for ${lasted}` : `${duration(now - began)} ago, for ${lasted}`;
  return h("article", { class: isOn ? "surge card bad" : "surge", "data-key": id },
    h("div", "row",
      h("div", "grow",
        h(isOn ? "h2" : "h3", "", `Surge at ${upstream}${gateway ? `, seen by ${gateway}` : ""}`),
        h("p", "note", `${when} · ${counted(requests, "request")} · ${count(shed)} shed`)),
      button(isOpen ? "Hide" : "Show", { class: "toggle", "aria-expanded": String(isOpen) }, () => {
        isOpened.set(id, !isOpen);
        draw();
      })),
    isOpen && h("div", "findings", looks(one, id), rule(one)));
}

/** @param {Surge} one @param {string} id */
function looks({ summary, traits }, id) {
  const shown = hasAllTraits.has(id) ? traits : traits.slice(0, FEW_TRAITS);
  const heads = ["What it has", "Of the surge", "Of usual traffic"].map((name) => h("th", { scope: "col" }, name));
  return h("div", "",
    h("p", "", summary),
    traits.length > 0 && h("table", "", h("thead", "", h("tr", "", ...heads)), h("tbody", "", ...shown.map(trait))),
    shown.length < traits.length && button(`Show more (${traits.length - shown.length} left)`, { class: "more" }, () => {
      hasAllTraits.add(id);
      draw();
    }));
}

/** @param {SurgeTrait} one */
const trait = (one) => h("tr", "",
  h("td", "key", one.description), h("td", "", percent(one.surge_share)), h("td", "", percent(one.usual_share)));

/** @param {Surge} one */
function rule({ advice, toml }) {
  if (toml === null) return h("div", "", h("p", "advice", advice));
  return h("div", "",
    h("p", "advice", advice),
    h("pre", { class: "key", tabindex: 0 }, toml),
    h("div", "row",
      button("Copy the rule", { class: "copy" }, () => copy(toml)),
      h("span", "note", "Paste it at the end of the configuration, and reload.")));
}

/** A page on plain HTTP has no clipboard, unless it is on localhost. @param {string} text */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    toast("The rule is copied.");
  } catch {
    toast("This browser does not let the page copy. Click the rule to select it.", "bad");
  }
}
