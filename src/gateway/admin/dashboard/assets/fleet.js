// The gateways on this Redis, and the choice of which the page shows.

/** @import { Gateway, Poll, Snapshot } from "./types.js" */
import { combine } from "./combine.js";
import { button, byId, h, inputById, show } from "./dom.js";
import { count, counted, duration, rate } from "./format.js";
import { choose, recentRate } from "./history.js";

const scope = inputById("scope");

/** @param {() => void} redraw */
export function startFleet(redraw) {
  scope.onchange = redraw;
}

/** @param {Gateway} gateway */
export const nameOf = ({ id, report }) => report?.status.gateway.name ?? `gateway ${id}`;

/** This one first. @param {Poll} poll @returns {Gateway[]} */
export function gatewaysOf({ own, samples, fleet }) {
  const others = fleet.gateways.toSorted((a, b) => nameOf(a).localeCompare(nameOf(b)));
  return [{ id: own.status.gateway.id, report: own, samples, age_ms: 0, silent: false }, ...others];
}

/** What the panels are to show. @param {Poll} poll @returns {Snapshot} */
export function snapshotOf(poll) {
  const gateways = gatewaysOf(poll);
  const chosen = gateways.filter((gateway) => gateway.id === scope.value && !gateway.silent);
  const shown = chosen.length ? chosen : gateways;
  choose(shown, !chosen.length);
  const reports = shown.flatMap(({ report, silent }) => (report && !silent ? report : []));
  const isPartial = !chosen.length && (reports.length < shown.length || poll.fleet.more > 0 || poll.fleet.error !== null);
  return { ...combine(reports, poll.own), bans: poll.bans, fleet: poll.fleet, gateways, shown, isPartial };
}

/** @param {Snapshot} snapshot */
export function drawFleet({ gateways, shown }) {
  byId("fleet").hidden = scope.hidden = gateways.length === 1;
  const options = gateways.filter(({ silent }) => !silent).map((one) => h("option", { value: one.id, "data-key": one.id }, nameOf(one)));
  show(scope, h("option", { value: "" }, `All ${counted(gateways.length, "gateway")}`), ...options);
  scope.value = shown.length === 1 && gateways.length > 1 ? shown[0].id : "";
  show(byId("gateway-count"), count(gateways.length));
  show(byId("gateways"), ...gateways.map(row));
}

/** @param {Gateway} gateway @returns {[string, string]} */
function stateOf({ report, silent, age_ms: age }) {
  if (!report) return ["no report", "warn"];
  if (silent) return [`silent for ${duration((age ?? 0) / 1000)}`, "bad"];
  const { status: phase, reloads } = report.status;
  if (phase !== "ready") return [phase.replaceAll("_", " "), "warn"];
  return reloads.last_failed ? ["reload failed", "warn"] : [phase, "good"];
}

/** @param {Gateway} gateway @param {number} position */
function row(gateway, position) {
  const { id, report, silent } = gateway;
  const [state, tone] = stateOf(gateway);
  const status = silent ? undefined : report?.status;
  const rates = [recentRate((it) => it.status.requests.allowed, id), recentRate((it) => it.status.refusals, id)];
  const figures = [...rates.map((now) => now !== null && `${rate(now)}/s`), status && count(status.connections)];
  const name = nameOf(gateway);
  return h("tr", { "data-key": id },
    h("th", { scope: "row" },
      status ? button(name, { class: "key", "aria-pressed": String(scope.value === id) }, () => toggle(id)) : h("span", "key", name),
      h("p", "note", [position === 0 && "this one", status && `version ${status.version} · up ${duration(status.uptime_seconds)}`].filter(Boolean).join(" · "))),
    h("td", "", h("span", `state ${tone}`, state)),
    ...figures.map((figure) => h("td", "", figure || "–")));
}

/** @param {string} id */
function toggle(id) {
  scope.value = scope.value === id ? "" : id;
  scope.dispatchEvent(new Event("change"));
}
