// The admin token and its prompt. It goes only into a header, and is kept only for this tab.

import { byId, inputById } from "./dom.js";
import { showError } from "./feedback.js";
import { keep, recall } from "./kept.js";

const [form, field, error] = [byId("sign-in"), inputById("token"), byId("token-error")];
let token = recall("sessionStorage", "token");

export const currentToken = () => token;

/** @param {string} value */
function setToken(value) {
  token = value;
  keep("sessionStorage", "token", value);
}

/** @param {() => void} retry */
export function startTokenPrompt(retry) {
  form.onsubmit = (event) => {
    event.preventDefault();
    const typed = field.value.trim();
    if (!/^[!-~]+$/.test(typed)) {
      showError(error, "A token is ASCII, without spaces.", field);
      return;
    }
    showError(error, "");
    setToken(typed);
    retry();
  };
  byId("sign-out").onclick = () => {
    setToken("");
    location.reload();
  };
}

/** The gateway has answered 401. */
export function askForToken() {
  showError(error, token && "The gateway does not accept this token.", field);
  setToken("");
  byId("sign-out").hidden = true;
  form.hidden = false;
  field.focus();
  field.select();
}

/** The gateway has let us in. Says whether the prompt was open. */
export function closeTokenPrompt() {
  const wasOpen = !form.hidden;
  form.hidden = true;
  field.value = "";
  byId("sign-out").hidden = !token;
  return wasOpen;
}
