// The pointer on the timeline.

import { AXIS, GUTTER, headerAt, itemAt } from "./scene.js";
import { describeItem, hideTooltip, showTooltip } from "./tooltip.js";

const DRAG_THRESHOLD = 4;
const LINE_PIXELS = 16;

/**
 * Returns a function that tells where the pointer is, as a share of the width.
 * @param {HTMLCanvasElement} canvas
 * @param {HTMLElement} scroller
 * @param {State} state
 * @param {() => Scene} scene
 */
export function listenToPointer(canvas, scroller, state, scene) {
  let anchor = 0.5;
  /** @type {Point & { from: number | null, dragging: boolean } | null} */
  let press = null;
  const plotWidth = () => scene().width - GUTTER;
  /** @param {PointerEvent} event */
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
        const factor = Math.exp(down * (event.ctrlKey ? 0.01 : 0.003));
        state.zoom(factor, (event.offsetX - GUTTER) / plotWidth());
      }
    },
    { passive: false },
  );

  canvas.addEventListener("pointerdown", (event) => {
    if (!state.overview || event.button !== 0) return;
    const marks = event.offsetX >= GUTTER && (event.shiftKey || event.offsetY < AXIS);
    const from = marks ? scene().timeAt(event.offsetX) : null;
    press = { x: event.clientX, y: event.clientY, from, dragging: false };
    canvas.setPointerCapture(event.pointerId);
  });

  canvas.addEventListener("pointermove", (event) => {
    anchor = Math.min(1, Math.max(0, (event.offsetX - GUTTER) / plotWidth()));
    if (!press) return hover(event);
    const [across, down] = [press.x - event.clientX, press.y - event.clientY];
    if (!press.dragging && Math.hypot(across, down) < DRAG_THRESHOLD) return;
    Object.assign(press, { x: event.clientX, y: event.clientY, dragging: true });
    if (press.from === null) {
      state.pan((across / plotWidth()) * state.length);
      scroller.scrollTop += down;
    } else {
      const to = scene().timeAt(Math.max(GUTTER, event.offsetX));
      const [start, end] = [press.from, to].map(Math.round).sort((a, b) => a - b);
      clearHover();
      if (!state.range?.isGrowing) state.jump();
      state.set({ range: { start, end: Math.max(end, start + 1), isGrowing: true } });
    }
  });

  /** @param {PointerEvent} event */
  function hover(event) {
    const hovered = pointedAt(event);
    state.set({ hovered });
    const isName = event.offsetX < GUTTER && headerAt(scene(), event.offsetY);
    const isRuler = event.offsetX >= GUTTER && event.offsetY < AXIS;
    canvas.style.cursor = isRuler ? "col-resize" : hovered || isName ? "pointer" : "";
    if (hovered) showTooltip(describeItem(hovered), event);
    else hideTooltip();
  }

  /** @param {PointerEvent} event */
  function click(event) {
    const item = pointedAt(event);
    const header = event.offsetX < GUTTER && headerAt(scene(), event.offsetY);
    if (header) state.toggleFolded(header.key);
    else if (event.offsetY < AXIS) state.set({ range: null });
    else if ((item?.type === "span" || item?.type === "run") && item.count > 1)
      state.frame(item, 8);
    else state.select(item);
  }

  /** @param {PointerEvent} event */
  const release = (event) => {
    if (state.range?.isGrowing) state.selectRange({ ...state.range, isGrowing: false });
    else if (press && !press.dragging && event.type === "pointerup") click(event);
    press = null;
  };
  canvas.addEventListener("pointerup", release);
  canvas.addEventListener("pointercancel", release);
  canvas.addEventListener("pointerleave", () => {
    anchor = 0.5;
    clearHover();
  });
  canvas.addEventListener("dblclick", (event) => {
    if (state.selected && event.offsetX >= GUTTER) state.frame(state.selected);
  });
  return () => anchor;
}
