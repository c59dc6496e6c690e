// Pointer and keyboard on the timeline.

import { hideTooltip, showTooltip } from "./tooltip.js";
import { GUTTER, itemAt } from "./scene.js";

const DRAG_THRESHOLD = 4;
const KEY_ZOOM = 1.35;
const KEY_PAN = 0.12;
const LINE_PIXELS = 16;

export function listenToTimeline({ canvas, scroller, state, scene, toggleTheme }) {
  let anchor = 0.5; // keys zoom where the pointer is
  let press = null;
  const plotWidth = () => scene().width - GUTTER;
  const pointedAt = (event) => itemAt(scene(), event.offsetX, event.offsetY);
  const clearHover = () => {
    state.set({ hovered: null });
    hideTooltip();
  };
  state.on(["view"], clearHover);

  canvas.addEventListener(
    "wheel",
    (event) => {
      if (!state.overview || event.offsetX < GUTTER) return; // over the names, it scrolls
      event.preventDefault();
      const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : LINE_PIXELS;
      const [across, down] = [event.deltaX * unit, event.deltaY * unit];
      if (event.shiftKey || Math.abs(across) > Math.abs(down)) {
        state.pan(((across || down) / plotWidth()) * state.length);
      } else {
        state.zoom(
          Math.exp(down * (event.ctrlKey ? 0.01 : 0.003)),
          (event.offsetX - GUTTER) / plotWidth(),
        );
      }
    },
    { passive: false },
  );

  canvas.addEventListener("pointerdown", (event) => {
    if (!state.overview || event.button !== 0) return;
    press = { x: event.clientX, y: event.clientY, dragging: false };
    canvas.setPointerCapture(event.pointerId);
  });

  canvas.addEventListener("pointermove", (event) => {
    anchor = Math.min(1, Math.max(0, (event.offsetX - GUTTER) / plotWidth()));
    if (!press) {
      const hovered = pointedAt(event);
      state.set({ hovered });
      canvas.classList.toggle("pointing", hovered !== null);
      if (hovered) showTooltip(hovered, event.clientX, event.clientY);
      else hideTooltip();
      return;
    }
    const [across, down] = [press.x - event.clientX, press.y - event.clientY];
    if (!press.dragging && Math.hypot(across, down) < DRAG_THRESHOLD) return;
    press = { x: event.clientX, y: event.clientY, dragging: true };
    state.pan((across / plotWidth()) * state.length);
    scroller.scrollTop += down;
  });

  canvas.addEventListener("pointerup", (event) => {
    if (press && !press.dragging) {
      const item = pointedAt(event);
      if (item?.type === "span" && item.count > 1) state.frame(item, 2);
      else state.set({ selected: item, following: state.following && !item });
    }
    press = null;
  });
  canvas.addEventListener("pointercancel", () => (press = null));
  canvas.addEventListener("pointerleave", () => {
    anchor = 0.5;
    clearHover();
  });
  canvas.addEventListener("dblclick", () => state.selected && state.frame(state.selected));

  // By position, so that WASD works with every keyboard layout.
  const actions = {
    KeyW: () => state.zoom(1 / KEY_ZOOM, anchor),
    KeyS: () => state.zoom(KEY_ZOOM, anchor),
    KeyA: () => state.pan(-KEY_PAN * state.length),
    KeyD: () => state.pan(KEY_PAN * state.length),
    ArrowLeft: () => actions.KeyA(),
    ArrowRight: () => actions.KeyD(),
    ArrowUp: () => scroller.scrollBy(0, -60),
    ArrowDown: () => scroller.scrollBy(0, 60),
    KeyN: () => state.stepWindow(1),
    KeyP: () => state.stepWindow(-1),
    KeyF: () => state.selected && state.frame(state.selected),
    KeyL: () => state.toggleFollowing(),
    KeyT: toggleTheme,
    Digit0: () => state.showAll(),
    Escape: () => state.set({ selected: null }),
  };
  addEventListener("keydown", (event) => {
    const modified = event.ctrlKey || event.metaKey || event.altKey;
    if (!state.overview || modified || event.target.matches("select") || !actions[event.code])
      return;
    event.preventDefault();
    actions[event.code]();
  });
}
