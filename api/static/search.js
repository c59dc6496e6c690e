// The search box: how many spans match in the whole recording, and the way from one to the next.

import { get, messageOf, oneAtATime } from "./client.js";
import { byId, fill } from "./dom.js";
import { count } from "./format.js";

const TYPING_MS = 250;

/** @param {State} state */
export function connectSearch(state) {
  const input = byId("search");
  let typing = 0; // the timer that waits for a pause in the typing
  let direction = 0; // in which to step, with the next answer

  const search = oneAtATime(async () => {
    const { query, filters, shown } = state;
    const step = direction;
    direction = 0;
    if (!query || !state.overview) return state.set({ matches: null });
    if (!state.matches) fill(byId("found"), "searching…");
    try {
      const matches = await get("search", {
        recording: shown,
        match: query,
        hide: filters.hidden.join(),
        shortest_ns: filters.shortest || null,
        backwards: step < 0,
        ...startingPoint(state, step),
      });
      if (query !== state.query || shown !== state.shown) return;
      state.set({ matches });
      if (step && matches.match) state.goTo(matches.match);
    } catch (error) {
      state.set({ problem: messageOf(error) });
    }
  });
  const commit = () => {
    clearTimeout(typing);
    state.set({ query: input.value.trim() });
  };
  /** @param {number} by */
  const step = (by) => {
    direction = by;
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
  byId("clear-search").onclick = () => state.set({ query: "" });
  state.on(["find"], () => step(1));
  state.on(["query"], () => {
    if (input.value.trim() !== state.query) input.value = state.query;
    input.scrollLeft = input.scrollWidth; // the end of a path says the most
    byId("match-buttons").hidden = !state.query;
    state.set({ matches: null });
    fill(byId("found"));
    search();
  });
  state.on(["filters"], search);
  state.on(["overview"], () => state.query && search());
  state.on(["matches"], () => {
    const found = state.matches?.count;
    fill(byId("found"), state.matches && (found ? `${count(found)} found` : "none found"));
  });
}

/**
 * @param {State} state
 * @param {number} step
 */
function startingPoint(state, step) {
  const { selected, view } = state;
  const isSpan = selected?.type === "span";
  const time = isSpan ? selected.start : step < 0 ? view.end : view.start;
  return {
    from_ns: state.scope({ start: time, end: time }).start_ns,
    from_recording: isSpan ? selected.recording : null,
    from_id: isSpan ? selected.id : null,
  };
}
