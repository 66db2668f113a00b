// What the browser remembers. It may forbid storage, and then the page only forgets sooner.

/** @typedef {"localStorage" | "sessionStorage"} Store */

/** Several gateways may share an origin under different prefixes. @param {string} name */
const scoped = (name) => `sluicegate:${location.pathname}:${name}`;

/** @param {Store} store @param {string} name */
export function recall(store, name) {
  try {
    return window[store].getItem(scoped(name)) ?? "";
  } catch {
    return "";
  }
}

/** @param {Store} store @param {string} name @param {string} value */
export function keep(store, name, value) {
  try {
    window[store].setItem(scoped(name), value);
  } catch {
    // The caller still has the value for as long as the page is open.
  }
}
