// Light or dark: the system's choice, unless the button overrides it.

import { byId } from "./dom.js";
import { keep, recall } from "./kept.js";

const THEMES = ["auto", "dark", "light"];

export function startTheme() {
  const button = byId("theme");
  let at = Math.max(0, THEMES.indexOf(recall("localStorage", "theme")));
  const apply = () => {
    document.documentElement.dataset.theme = THEMES[at];
    button.textContent = `Theme: ${THEMES[at]}`;
  };
  button.onclick = () => {
    at = (at + 1) % THEMES.length;
    keep("localStorage", "theme", THEMES[at]);
    apply();
  };
  apply();
}
