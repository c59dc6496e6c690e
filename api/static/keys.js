// The keyboard. Keys go by position, so that WASD works with every layout.

import { byId } from "./dom.js";
import { trackKey } from "./model.js";

const ZOOM_A_SECOND = 25;
const PAN_A_SECOND = 1.4; // views
const TAP_SECONDS = 0.05;

/**
 * @param {State} state
 * @param {HTMLElement} scroller
 * @param {() => number} anchor
 */
export function listenToKeys(state, scroller, anchor) {
  /** @param {number} seconds */
  const zoom = (seconds) => state.zoom(ZOOM_A_SECOND ** seconds, anchor());
  /** @param {number} seconds */
  const pan = (seconds) => state.pan(PAN_A_SECOND * seconds * state.length);
  /** @type {Record<string, (seconds: number) => void>} */
  const moves = {
    KeyW: (seconds) => zoom(-seconds),
    KeyS: zoom,
    KeyA: (seconds) => pan(-seconds),
    KeyD: pan,
    ArrowLeft: (seconds) => pan(-seconds),
    ArrowRight: pan,
  };
  /** @param {string} id */
  const press = (id) => () => byId(id).click();
  /** @type {Partial<Record<string, (event: KeyboardEvent) => void>>} */
  const actions = {
    ArrowUp: () => scroller.scrollBy(0, -60),
    ArrowDown: () => scroller.scrollBy(0, 60),
    KeyN: press("next"),
    KeyP: press("previous"),
    Period: press("next-step"),
    Comma: press("previous-step"),
    KeyL: press("follow"),
    KeyT: press("theme"),
    Digit0: press("fit"),
    KeyF: () => {
      const chosen = state.selected ?? state.range;
      if (chosen) state.frame(chosen);
    },
    KeyC: () => {
      const tracks = state.loaded.processes.flatMap((process) => process.tracks);
      state.set({ folded: new Set(state.folded.size ? [] : tracks.map(trackKey)) });
    },
    KeyM: () => {
      const { start, end } = state.selected ?? { start: 0, end: 0 };
      if (end > start) state.selectRange({ start, end });
    },
    Enter: ({ shiftKey }) => byId(shiftKey ? "previous-match" : "next-match").click(),
    Escape: () => {
      if (state.selected) state.set({ selected: null });
      else state.set(state.range ? { range: null } : { query: "" });
    },
    "/": () => byId("search").select(),
    "?": press("open-help"),
  };
  for (let number = 1; number <= 7; number++) {
    actions[`Digit${number}`] = () =>
      [...byId("tabs").querySelectorAll("button")]
        .filter((tab) => !tab.hidden)
        [number - 1]?.click();
  }

  /**
   * A held key moves at every frame, without waiting for the keyboard to repeat it.
   * @type {Set<string>}
   */
  const held = new Set();
  /** @type {number | null} */
  let movedAt = null;
  function glide() {
    const now = performance.now();
    const seconds = Math.min((now - (movedAt ?? now)) / 1000, 0.1);
    if (state.overview) for (const code of held) moves[code](seconds);
    movedAt = held.size ? now : null;
    if (held.size) requestAnimationFrame(glide);
  }

  addEventListener("keydown", (event) => {
    const isModified = event.ctrlKey || event.metaKey || event.altKey;
    const focused = event.target instanceof Element ? event.target : document.body;
    const isTaken =
      focused.matches("input, select, textarea") ||
      (event.code === "Enter" && focused.matches("button")) ||
      (event.code === "Escape" && document.querySelector(":popover-open"));
    const action = event.key.length === 1 && actions[event.key] ? event.key : event.code;
    if (!state.overview || isModified || isTaken || !(actions[action] ?? moves[action])) return;
    event.preventDefault();
    if (actions[action]) return actions[action](event);
    if (held.has(action)) return;
    held.add(action);
    moves[action](TAP_SECONDS);
    if (movedAt === null) requestAnimationFrame(glide);
    movedAt = performance.now();
  });
  addEventListener("keyup", ({ code }) => held.delete(code));
  addEventListener("blur", () => held.clear());
  // After a click, Enter should mean the next match and not that button again.
  addEventListener("click", ({ target, detail }) => {
    if (detail && target instanceof Element) target.closest("button")?.blur();
  });
}
