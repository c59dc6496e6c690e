// The search box: how much the selection has, and the way from one match to the next.

import { get, messageOf, oneAtATime } from "./client.js";
import { byId, fill } from "./dom.js";
import { count, plural } from "./format.js";
import { selectionOf } from "./selection.js";

const TYPING_MS = 250;
const QUICKLY_COUNTED = 500_000; // spans. Among more, we go to a match before all are counted.
/** @type {Partial<Record<Api["Matches"]["of"], string>>} */
const NO_SPANS = { samples: "sample", device: "GPU run", gaps: "gap", idle: "idle time" };

/** @param {State} state */
export function connectSearch(state) {
  const input = byId("search");
  let typing = 0; // the timer that waits for a pause in the typing
  let direction = 0; // in which to step, with the next answer
  let isStepping = false; // we are selecting a match, whose number we know
  let isJump = false; // false where the step is part of a click, which Back undoes as one
  /** @type {Api["SpanPlace"] | null} */
  let visited = null; // the last match that we went to, if that is no span

  const search = oneAtATime(async () => {
    const [step, asked] = [direction, state.overview && JSON.stringify(selectionOf(state))];
    direction = 0;
    if (!state.isSearching || !state.overview) return state.set({ matches: null });
    if (!state.matches) fill(byId("found"), "searching…");
    const counts = !step || Boolean(state.matches) || state.loaded.summary.spans < QUICKLY_COUNTED;
    try {
      const matches = await get("search", {
        ...selectionOf(state),
        hide: state.filters.hidden.join(),
        shortest_ns: state.filters.shortest || null,
        backwards: step < 0,
        count: counts,
        ...startingPoint(state, step, visited),
      });
      if (!state.overview || asked !== JSON.stringify(selectionOf(state))) return;
      if (step && matches.match) {
        visited = matches.of in NO_SPANS ? matches.match : null;
        if (isJump) state.jump();
        isStepping = true;
        state.withoutJumps(() => matches.match && state.goTo(matches.match, !visited));
        isStepping = false;
      }
      if (counts) state.set({ matches });
      else search();
    } catch (error) {
      state.set({ problem: messageOf(error) });
    }
  });
  const commit = () => {
    clearTimeout(typing);
    state.set({ query: input.value.trim() });
  };
  /** @param {number} by */
  const step = (by, jumps = true) => {
    [direction, isJump] = [by, jumps];
    search();
  };

  input.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(commit, TYPING_MS);
  };
  input.onkeydown = (event) => {
    if (event.key === "Escape") input.blur();
    if (event.key !== "Enter") return;
    event.preventDefault();
    commit();
    step(event.shiftKey ? -1 : 1);
  };
  byId("previous-match").onclick = () => step(-1);
  byId("next-match").onclick = () => step(1);
  byId("clear-search").onclick = () => {
    state.jump();
    state.set({ query: "", picked: {} });
  };
  state.on(["find"], () => step(1, false));
  state.on(["query"], () => {
    if (input.value.trim() !== state.query) input.value = state.query;
    input.scrollLeft = input.scrollWidth; // the end of a path says the most
  });
  state.on(["query", "picked", "range"], () => {
    byId("match-buttons").hidden = !state.isSearching;
    visited = null;
    state.set({ matches: null });
    fill(byId("found"));
    if (!state.range?.isGrowing) search();
  });
  state.on(["filters", "overview"], () => state.isSearching && search());
  state.on(["selected"], () => {
    if (!state.isSearching || isStepping) return;
    visited = null;
    search();
  });
  state.on(["matches"], () => fill(byId("found"), state.matches && words(state.matches)));

  /** @param {Api["Matches"]} matches */
  function words({ count: found, match, number, of }) {
    if (!match) return "none found";
    const here = visited ?? (state.selected?.type === "span" ? state.selected : null);
    const isThere = here?.id === match.id && here.recording === match.recording;
    const [noun, isSame] = [NO_SPANS[of], !visited || visited.start_ns === match.start_ns];
    const all = noun ? plural(found, noun) : count(found);
    return isThere && isSame ? `${count(number)} of ${all}` : `${all} found`;
  }
}

/**
 * Without a step, it is just before the current match, which is thus found again with its number.
 * @param {State} state
 * @param {number} step
 * @param {Api["SpanPlace"] | null} visited
 */
function startingPoint(state, step, visited) {
  const { selected, view } = state;
  const here = visited ? state.located(visited) : selected?.type === "span" ? selected : null;
  const time = here ? here.start : step < 0 ? view.end : view.start;
  return {
    from_ns: state.scope({ start: time, end: time }).start_ns,
    from_recording: here?.recording,
    from_id: here && Math.max(here.id - (step ? 0 : 1), 0),
  };
}
