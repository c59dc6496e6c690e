// A passing remark, for a key or a button that has nothing to do.

import { byId, fill } from "./dom.js";

const SHOWN_MS = 2500;

let timer = 0;

/** @param {string} words */
export function hint(words) {
  const node = byId("hint");
  fill(node, words);
  node.hidden = false;
  clearTimeout(timer);
  timer = setTimeout(() => (node.hidden = true), SHOWN_MS);
}
