// The token: from the address or pasted, however a chat or an editor has dressed it.

import { Refusal, get, logIn, messageOf } from "./client.js";
import { byId, fill } from "./dom.js";

const FITS_A_HEADER = /^[ -~]+$/;
const INVISIBLE = /[\p{Cf}\p{Cc}]/gu;
const WRAPPING = /^[\s\p{Pi}\p{Pf}„‚"'`<(]+|[\s\p{Pi}\p{Pf}"'`>).,]+$/gu;
const NEXT_STEP = "Copy the URL that tracer printed last: each start makes a new token.";

/**
 * What the text may stand for. A configured token may have quotes of its own, so it comes first.
 * @param {string} pasted
 */
function candidates(pasted) {
  const text = pasted.replace(INVISIBLE, "").trim();
  /** @param {string} part */
  const bare = (part) => part.replace(WRAPPING, "");
  const inUrl = /(^|[#&])token=/.test(bare(text))
    ? new URLSearchParams(bare(text).split("#").at(-1)).get("token")
    : null;
  const inner = inUrl ?? bare(text).replace(/^(Bearer\s+|TRACER_TOKEN=)/i, "");
  const all = [inUrl ?? text, inner, bare(inner)];
  return [...new Set(all)].filter((token) => FITS_A_HEADER.test(token));
}

/**
 * Logs in with it, and returns null; or else says what is wrong.
 * @param {string} pasted
 */
async function tryToken(pasted) {
  const tokens = candidates(pasted);
  if (!tokens.length) return `That is no token: one has only ASCII characters. ${NEXT_STEP}`;
  for (const token of tokens) {
    logIn(token);
    try {
      await get("recordings");
      return null;
    } catch (error) {
      if (!(error instanceof Refusal && error.status === 401)) return messageOf(error);
    }
  }
  logIn("");
  return `That token is wrong. ${NEXT_STEP}`;
}

/**
 * The printed URL carries the token. Keep it for this tab, and out of the address and history.
 * Returns once it is known which reading of it is right.
 */
export async function takeTokenFromAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const token = fields.get("token");
  if (token === null) return;
  fields.delete("token");
  history.replaceState(null, "", fields.size ? `#${fields}` : location.pathname);
  if (candidates(token).length === 1) logIn(candidates(token)[0]);
  else fill(byId("login-problem"), await tryToken(token));
}

/**
 * @param {State} state
 * @param {() => unknown} start
 */
export function connectLogin(state, start) {
  const [input, problem] = [byId("token"), byId("login-problem")];
  state.on(["loggedIn"], () => {
    if (state.loggedIn) return fill(problem);
    input.focus();
  });
  state.on(["refused"], () => {
    if (sessionStorage.getItem("token")) fill(problem, `The token is wrong. ${NEXT_STEP}`);
  });
  byId("login").onsubmit = async (event) => {
    event.preventDefault();
    fill(problem);
    const wrong = await tryToken(input.value);
    fill(problem, wrong);
    if (wrong) return input.select();
    input.value = "";
    start();
  };
}
