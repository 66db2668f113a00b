// Lifts all that refuses a client, and says what remains.

/** @import { Client, Reason, Subject } from "./types.js" */
import * as api from "./api.js";
import { announceChange, confirmed, toast, toastFailure } from "./feedback.js";
import { sentence, visible } from "./format.js";

/** @param {Reason[]} reasons */
const inWords = (reasons) => reasons.map(({ detail }) => visible(sentence(detail)));

/** What is still in its way, or nothing. @param {string} label @param {Client} client */
export function remainder(label, { verdict, reasons }) {
  if (!reasons.length) return "";
  return `${label} ${verdict === "refused" ? "is still" : "may still be"} refused. ${inWords(reasons.slice(0, 3)).join(" ")}`;
}

/**
 * The list moves under the pointer, so the question names who was clicked.
 *
 * @param {Subject} subject
 * @returns {Promise<boolean>} Whether the client is now free of all.
 */
export async function unblock(subject) {
  const { label } = subject;
  try {
    const before = await api.client(subject);
    const [lifted, lasting] = [true, false].map((clears) => inWords(before.reasons.filter((reason) => reason.clears === clears)));
    if (!lifted.length) {
      const why = lasting.length ? lasting : before.notes.map(sentence);
      toast(why.length ? `There is nothing to lift for ${label}. ${why.join(" ")}` : `Nothing refuses ${label} now.`, why.length ? "warn" : "");
      return false;
    }
    const lists = { "This is lifted": lifted, "This remains": lasting };
    if (!(await confirmed({ title: `Unblock ${label}?`, text: "A count that is cleared starts again with its full allowance.", lists, verb: "Unblock" }))) return false;
    return report(label, await api.unblock(subject));
  } catch (thrown) {
    toastFailure(`unblock ${label}`, api.ApiError.from(thrown).message);
    return false;
  }
}

/** @param {string} label @param {Client & { only_here: boolean }} after */
function report(label, after) {
  const rest = remainder(label, after);
  const isFree = !rest && !after.only_here && after.verdict !== "unsure";
  const result = rest || `${label} is unblocked${isFree ? "" : " at this gateway only"}.`;
  announceChange([result, ...after.notes.map(sentence)].join(" "), isFree && !after.notes.length ? "" : "warn");
  return isFree;
}
