// A list's filter. The page has only the start of a secret key, so the gateway is asked for the rest.

import * as api from "./api.js";
import { onLock } from "./feedback.js";

const PAUSE_MS = 300;

export class Filter {
  /** The ids of the keys and bans that the whole text leads to. @type {Set<string | null>} */
  #ids = new Set();
  #timer = 0;

  /** @param {HTMLInputElement} input @param {() => void} redraw */
  constructor(input, redraw) {
    this.input = input;
    this.redraw = redraw;
    input.oninput = () => {
      this.#ids = new Set();
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.#ask(input.value), PAUSE_MS);
      redraw();
    };
    onLock(() => (input.value = ""));
  }

  /** @param {string} client */
  async #ask(client) {
    const found = client.trim() ? await api.client({ client }).catch(() => null) : null;
    if (!found || client !== this.input.value) return;
    const named = found.limits.filter((count) => count.named);
    this.#ids = new Set([...named.map(({ id }) => id), ...found.reasons.map(({ ban }) => ban)]);
    this.redraw();
  }

  /** @param {string} text @param {string} [id] */
  matches(text, id = "") {
    return text.toLowerCase().includes(this.input.value.trim().toLowerCase()) || this.#ids.has(id);
  }
}
