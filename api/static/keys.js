// The keyboard. Keys go by position, so that WASD works with every layout.

import { byId } from "./dom.js";
import { hint } from "./hint.js";
import { trackKey } from "./model.js";

const ZOOM_A_SECOND = 25;
const PAN_A_SECOND = 1.4; // views
const TAP_SECONDS = 0.05;
const STILL = 1e-6; // of a view, below which a move is only rounding
/** @type {Partial<Record<string, string>>} */
const LIMITS = { KeyW: "This is the closest view.", KeyS: "The whole recording is in view." };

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
  /** @param {number} by */
  const scroll = (by) => () => {
    const before = scroller.scrollTop;
    scroller.scrollBy(0, by);
    if (scroller.scrollTop === before) hint(`There is nothing ${by < 0 ? "above" : "below"}.`);
  };
  /**
   * @param {() => void} move
   * @param {string} ifStill
   */
  const moveOrSay = (move, ifStill) => {
    const { view, length } = state;
    move();
    const shift = Math.abs(state.view.start - view.start) + Math.abs(state.view.end - view.end);
    if (shift < STILL * length) hint(ifStill);
  };
  /** @type {Partial<Record<string, (event: KeyboardEvent) => void>>} */
  const actions = {
    ArrowUp: scroll(-60),
    ArrowDown: scroll(60),
    KeyN: press("next"),
    KeyP: press("previous"),
    Period: press("next-step"),
    Comma: press("previous-step"),
    KeyL: () => {
      if (state.loaded.summary.live) state.toggleFollowing();
      else hint("Only a live recording can be followed.");
    },
    KeyT: press("theme"),
    Digit0: () => moveOrSay(() => state.showAll(), "The whole recording is in view."),
    KeyF: () => {
      const chosen = state.selected ?? state.range;
      if (chosen) moveOrSay(() => state.frame(chosen), "The selection already fills the view.");
      else hint("Select a span or a range first.");
    },
    KeyC: () => {
      const tracks = state.loaded.processes.flatMap((process) => process.tracks);
      if (!tracks.length) return hint("There are no threads to fold.");
      state.set({ folded: new Set(state.folded.size ? [] : tracks.map(trackKey)) });
    },
    KeyM: () => {
      const { start, end } = state.selected ?? { start: 0, end: 0 };
      if (end > start) state.selectRange({ start, end });
      else hint(state.selected ? "The selection has no length." : "Select a span first.");
    },
    Enter: ({ shiftKey }) => {
      if (state.matches?.count === 0) hint("Nothing matches.");
      else if (byId("match-buttons").hidden) hint("Search for something first: press /.");
      else byId(shiftKey ? "previous-match" : "next-match").click();
    },
    Escape: () => {
      if (state.selected) state.set({ selected: null });
      else if (state.range) state.set({ range: null });
      else if (byId("match-buttons").hidden) hint("There is nothing to clear.");
      else byId("clear-search").click();
    },
    "/": () => {
      if (byId("finder").inert) hint("A search needs the server. Run the command at the top.");
      else byId("search").select();
    },
    "?": press("open-help"),
  };
  for (let number = 1; number <= 9; number++) {
    actions[`Digit${number}`] = () => {
      const tabs = [...byId("tabs").querySelectorAll("button")].filter((tab) => !tab.hidden);
      if (number <= tabs.length) tabs[number - 1].click();
      else hint(`There are only ${tabs.length} tabs.`);
    };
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
    moveOrSay(() => moves[action](TAP_SECONDS), LIMITS[action] ?? "The recording goes no further.");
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
