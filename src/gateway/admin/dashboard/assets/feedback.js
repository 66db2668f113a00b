// Asking before a change, and saying how it went.

import { byId, h, show } from "./dom.js";
import { sentence } from "./format.js";

const TOAST_MS = 8000;
const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
let toastTimer = 0;

/** The page listens here to poll at once after a change. */
export const changes = new EventTarget();

/** What is to be cleared away when the token no longer works. @param {() => void} clear */
export const onLock = (clear) => changes.addEventListener("lock", clear);

onLock(() => {
  dialog.close();
  byId("toast").replaceChildren();
});

/**
 * @param {{ title: string, text: string, lists?: Record<string, string[]>, verb: string, isDrastic?: boolean }} question
 * @returns {Promise<boolean>}
 */
export function confirmed({ title, text, lists = {}, verb, isDrastic }) {
  byId("confirm-title").textContent = title;
  byId("confirm-text").textContent = text;
  show(byId("confirm-lists"), ...Object.entries(lists).flatMap(([heading, items]) =>
    (items.length ? [h("h3", "", heading), h("ul", "", ...items.map((item) => h("li", "", item)))] : [])));
  byId("confirm-yes").textContent = verb;
  byId("confirm-yes").className = isDrastic ? "primary bad" : "primary";
  dialog.returnValue = "";
  dialog.showModal();
  // A second Enter, pressed in haste, must not lock anyone out.
  byId(isDrastic ? "confirm-no" : "confirm-yes").focus();
  return new Promise((resolve) => {
    dialog.onclose = () => dialog.open || resolve(dialog.returnValue === "yes");
  });
}

/** @param {string} text @param {string} [tone] */
export function toast(text, tone = "") {
  byId("toast").replaceChildren(h("p", tone, text));
  clearTimeout(toastTimer);
  // A failure stays long enough to be read by someone who looked away.
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS * (tone ? 4 : 1));
}

/** @param {string} deed @param {string} detail The API's. */
export const toastFailure = (deed, detail) => toast(`Could not ${deed}. ${sentence(detail)}`, "bad");

/** The gateway answers again, so what it could not do meanwhile is old news. */
export function clearFailures() {
  byId("toast").querySelector(".bad")?.remove();
  for (const place of document.querySelectorAll("main form .error")) showError(place, "");
}

/** @param {string} text @param {string} [tone] */
export function announceChange(text, tone) {
  toast(text, tone);
  changes.dispatchEvent(new Event("change"));
}

/**
 * Shows a form's error, or clears it if `text` is empty.
 *
 * @param {Element} place
 * @param {string} text
 * @param {HTMLElement | null} [field] The one at fault.
 */
export function showError(place, text, field) {
  place.textContent = text;
  for (const input of place.closest("form")?.querySelectorAll("input") ?? []) {
    input.ariaInvalid = text && input === field ? "true" : null;
  }
  if (!text) return;
  field?.focus();
  if (field instanceof HTMLInputElement) field.select();
}
