// The strip that shows the whole recording: where its spans and matches lie, and the part in view.

import { hatching } from "./brush.js";
import { prepare } from "./dom.js";
import { GUTTER } from "./scene.js";
import { colours } from "./theme.js";

const HEIGHT = 44;
const [TOP, FLOOR] = [7, 33]; // of the bars; the traced windows lie below them
const INSET = 8;
const DRAG_THRESHOLD = 4;

/**
 * @param {HTMLCanvasElement} canvas
 * @param {State} state
 * @param {number} x
 */
const timeAt = (canvas, state, x) => (x / (canvas.clientWidth - INSET)) * state.loaded.duration;

/**
 * @param {HTMLCanvasElement} canvas
 * @param {State} state
 * @param {number} pageWidth
 */
export function drawOverview(canvas, state, pageWidth) {
  const context = prepare(canvas, Math.max(pageWidth - GUTTER, 0), HEIGHT);
  if (!state.overview) return;
  const { accent, found, hatch, text, page } = colours();
  const { duration, density, windows, readShare } = state.overview;
  const width = pageWidth - GUTTER - INSET;
  /** @param {number} time */
  const x = (time) => (Math.min(Math.max(time, 0), duration) / duration) * width;
  /**
   * @param {Interval} range
   * @param {number} minWidth
   */
  const extent = ({ start, end }, minWidth) => [x(start), Math.max(x(end) - x(start), minWidth)];
  /**
   * @param {number[]} counts
   * @param {string} colour
   * @param {number} opacity
   */
  const paintBars = (counts, colour, opacity, until = duration) => {
    const [highest, step] = [Math.max(...counts), (width * until) / duration / counts.length];
    const bars = new Path2D();
    counts.forEach((count, at) => {
      const height = count && Math.max(2, ((FLOOR - TOP) * count) / highest);
      bars.rect(at * step, FLOOR - height, step, height);
    });
    Object.assign(context, { fillStyle: colour, globalAlpha: opacity }).fill(bars);
    context.globalAlpha = 1;
  };

  paintBars(density, accent, state.matches ? 0.2 : 0.5);
  if (state.matches) paintBars(state.matches.density, found, 1, state.matches.duration_ns);
  // Between windows the target may also have been traced, and idle.
  context.fillStyle = state.overview.mostlyGaps ? hatching(context, hatch) : hatch;
  if (readShare === 1) context.fillRect(0, FLOOR + 1, width, 4);
  context.fillStyle = accent;
  for (const traced of readShare < 1 ? [] : windows) {
    const [left, length] = extent(traced, 1.5);
    context.fillRect(left, FLOOR + 1, length, 4);
  }
  if (state.range) {
    const [left, length] = extent(state.range, 2);
    context.fillRect(left, 0, length, 3);
  }
  const [left, length] = extent(state.view, 4);
  Object.assign(context, { fillStyle: page, globalAlpha: 0.35 });
  context.fillRect(0, 3, left, HEIGHT);
  context.fillRect(left + length, 3, width, HEIGHT);
  Object.assign(context, { strokeStyle: text, lineWidth: 1.5, globalAlpha: 1 });
  context.beginPath();
  context.roundRect(left + 0.75, 4, length, HEIGHT - 7, 3);
  context.stroke();
}

/**
 * A drag moves the view if it starts on it, and else draws a new one.
 * A click goes to the window there, or else moves the view.
 * @param {HTMLCanvasElement} canvas
 * @param {State} state
 */
export function listenToOverview(canvas, state) {
  /** @type {{ x: number, time: number, view: Interval | false, dragging: boolean } | null} */
  let press = null;
  canvas.addEventListener("pointerdown", ({ offsetX, pointerId }) => {
    if (!state.overview) return;
    const [time, { view, length, loaded }] = [timeAt(canvas, state, offsetX), state];
    const grabs = view.start <= time && time <= view.end && length < loaded.duration / 2;
    press = { x: offsetX, time, view: grabs && view, dragging: false };
    canvas.setPointerCapture(pointerId);
  });
  canvas.addEventListener("pointermove", ({ offsetX }) => {
    if (!press || !(press.dragging ||= Math.abs(offsetX - press.x) >= DRAG_THRESHOLD)) return;
    const time = timeAt(canvas, state, offsetX);
    const moved = time - press.time;
    if (press.view) state.show(press.view.start + moved, press.view.end + moved);
    else state.show(Math.min(time, press.time), Math.max(time, press.time));
  });
  canvas.addEventListener("pointerup", ({ offsetX }) => {
    if (press && !press.dragging) {
      const [before, at, after] = [-5, 0, 5].map((by) => timeAt(canvas, state, offsetX + by));
      const { windows, mostlyGaps } = state.loaded;
      const traced =
        mostlyGaps && windows.find(({ start, end }) => start <= after && end >= before);
      if (traced) state.frame(traced);
      else state.show(at - state.length / 2, at + state.length / 2);
    }
    press = null;
  });
  canvas.addEventListener("pointercancel", () => (press = null));
}
