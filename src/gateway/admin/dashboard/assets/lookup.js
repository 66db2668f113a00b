// One key's standing in one limit, and the way to reset it.

/** @import { Ban, Heavy, Limit, Snapshot, Standing } from "./types.js" */
import * as api from "./api.js";
import { proposeBan } from "./bans.js";
import { button, byId, h, inputById, show } from "./dom.js";
import { announceChange, confirmed, showError } from "./feedback.js";
import { amount, clock, count, duration, keyPart, sentence, visible } from "./format.js";
import { bar, tag } from "./widgets.js";

/** @typedef {{ limit: Limit, parts: string[], label: string }} Subject */

const [form, choice, error, found] =
  [byId("lookup"), inputById("lookup-limit"), byId("lookup-error"), byId("found")];
/** @type {Limit[]} */
let limits = [];
/** The gateway's clock less the browser's. */
let skew = 0;
/** Counts the questions, so that a slow answer cannot replace a later one. */
let asked = 0;

const chosen = () => limits.find((limit) => limit.name === choice.value);
const fields = () => [...byId("lookup-parts").querySelectorAll("input")];

choice.onchange = () => {
  showError(error, "");
  drawFields();
};

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const limit = chosen();
  if (!limit) return;
  const typed = fields().map((field, at) => (limit.key[at] === "global" ? "global" : field.value.trim()));
  const parts = /^id:[0-9a-f]{16}$/.test(typed[0]) ? [typed[0]] : typed;
  if (parts.includes("")) showError(error, "Type the key to look up.", fields()[parts.indexOf("")]);
  else ask(api.lookUp, { limit, parts, label: visible(parts.join(" ")) });
});

/** @param {Snapshot} snapshot */
export function drawLookup(snapshot) {
  const shape = () => JSON.stringify(limits.map(({ name, key }) => [name, key]));
  const before = shape();
  limits = snapshot.limits;
  skew = snapshot.status.time_ms - Date.now();
  inputById("lookup-submit").disabled = choice.disabled = limits.length === 0;
  // Only a reload changes the form, so a poll cannot close an open list.
  if (shape() === before) return;
  show(choice, ...limits.map(({ name }) => h("option", { value: name, "data-key": name }, name)));
  drawFields();
}

function drawFields() {
  show(byId("lookup-parts"), ...(chosen()?.key ?? []).map((part) =>
    h("label", "",
      h("span", "clip note", part === "ip" ? "Address" : keyPart(part)),
      h("input", {
        autocomplete: "off", autocapitalize: "off", spellcheck: "false",
        "aria-describedby": "lookup-error",
        ...(part === "global" && { placeholder: "one key for all" }),
      }))));
}

/** A listed key, which opens here when pressed. @param {Limit} limit @param {Heavy} heavy */
export function keyButton(limit, heavy) {
  const label = visible(heavy.key);
  return button(label, { class: "key clip", title: label }, async () => {
    choice.value = limit.name;
    drawFields();
    // Any other listed key may be cut short or have several counts, so only its id is sure to find it.
    const typed = limit.key.join() === "ip" && heavy.plan === null ? heavy.key : heavy.id;
    fields().forEach((field, at) => (field.value = at === 0 ? typed : ""));
    if (await ask(api.lookUp, { limit, parts: [heavy.id], label })) found.focus();
  });
}

/** Says whether it worked. @param {typeof api.lookUp} call @param {Subject} subject */
async function ask(call, subject) {
  const turn = ++asked;
  try {
    const standing = await call(subject.limit.name, subject.parts);
    const bans = isAddress(subject, standing) ? (await api.bansOn(subject.label)).bans : [];
    if (turn !== asked) return false;
    showError(error, "");
    drawStanding(subject, standing, bans);
    return true;
  } catch (thrown) {
    if (turn !== asked) return false;
    const { message, field } = api.ApiError.from(thrown);
    show(found);
    showError(error, sentence(message), field === "key" ? fields()[0] : choice);
    return false;
  }
}

/** @param {Subject} subject @param {Standing} standing */
function isAddress({ limit, label, parts }, standing) {
  // A client can choose a user name that looks like another's address. Secrets are never listed whole.
  const isListedSecret = parts[0] !== label && /^(header|query|cookie):/.test(limit.key[0]);
  const mayBe = limit.key[0] === "ip" || standing.missing_key || isListedSecret;
  return mayBe && /^(\d+(\.\d+){3}|[0-9a-f]*(:[0-9a-f]*){2,})(\/\d+)?$/i.test(label);
}

/** @param {Subject} subject @param {Standing} standing @param {Ban[]} bans Those of operators. */
function drawStanding(subject, standing, bans) {
  const { limit: whole, remaining, reset, banned_until: bannedUntil, plan } = standing;
  const now = Date.now() + skew;
  const until = (/** @type {number} */ time) => duration(time - now / 1000);
  const figure = (/** @type {number} */ value) => amount(value, subject.limit, count);
  const isCounted = whole !== null && remaining !== null;
  const notes = [
    bannedUntil !== null && `Banned for ${until(bannedUntil)} more.`,
    bannedUntil === null && reset !== null && remaining !== whole && `Full again in ${until(reset)}.`,
    isCounted && remaining === whole && "Nothing is counted against it.",
    standing.missing_key && "The address stands in for a missing key.",
    `As of ${clock(now)}.`,
  ];
  show(found,
    h("div", "row", h("b", "key grow", subject.label), plan && tag(plan),
      bannedUntil !== null ? tag("banned", "bad") : remaining === 0 && tag("used up", "bad")),
    h("p", "", `${isCounted ? `${figure(remaining)} of ${figure(whole)} left` : "Unlimited"} in ${subject.limit.name}`),
    isCounted && bar(remaining / Math.max(1, whole), 0),
    h("p", "note", notes.filter(Boolean).join(" ")),
    ...bans.map((ban) => h("p", "error",
      `Shut out for ${until(ban.until)} more by the ban on ${ban.ip}, which a reset does not lift.`)),
    h("div", "actions",
      button("Reset…", { id: "reset" }, () => resetKey(subject)),
      isAddress(subject, standing) && button("Ban this address…", { class: "danger" }, () => proposeBan(subject.label))));
}

/** @param {Subject} subject */
async function resetKey(subject) {
  const { label, limit } = subject;
  const text = `The limit ${limit.name} forgets its count and any ban.`;
  if (!(await confirmed({ title: `Reset ${label}?`, text, verb: "Reset" }))) return;
  if (await ask(api.reset, subject)) announceChange(`${label} is reset in ${limit.name}.`);
}
