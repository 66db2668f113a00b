// Asking before a change, and saying how it went.

import { byId, h } from "./dom.js";

const TOAST_MS = 8000;
const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
let toastTimer = 0;

/** The page listens here to poll at once after a change. */
export const changes = new EventTarget();

/**
 * @param {{ title: string, text: string, verb: string, isDrastic?: boolean }} question
 * @returns {Promise<boolean>}
 */
export function confirmed({ title, text, verb, isDrastic }) {
  byId("confirm-title").textContent = title;
  byId("confirm-text").textContent = text;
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

/** @param {string} text */
export function announceChange(text) {
  toast(text);
  changes.dispatchEvent(new Event("change"));
}

/**
 * Shows a form's error, or clears it if `text` is empty.
 *
 * @param {HTMLElement} place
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
