// The strip that shows the whole recording, its traced windows and the part in view.

import { prepare } from "./dom.js";
import { hatching } from "./draw.js";
import { duration } from "./format.js";
import { GUTTER } from "./scene.js";
import { colours } from "./theme.js";

const HEIGHT = 34;
const INSET = 8;

const timeAt = (canvas, state, x) =>
  ((x - GUTTER) / (canvas.clientWidth - GUTTER - INSET)) * state.overview.duration;

export function drawOverview(canvas, state, width) {
  const context = prepare(canvas, width, HEIGHT);
  if (!state.overview) return;
  const { accent, faint, hatch, text, font } = colours();
  const whole = state.overview.duration;
  const x = (time) =>
    GUTTER + (Math.min(Math.max(time, 0), whole) / whole) * (width - GUTTER - INSET);
  const extent = ({ start, end }, least) => [x(start), Math.max(x(end) - x(start), least)];

  context.fillStyle = state.overview.mostlyGaps ? hatching(context, hatch) : hatch;
  context.fillRect(GUTTER, 10, width - GUTTER - INSET, HEIGHT - 20);
  context.fillStyle = accent;
  for (const traced of state.overview.windows) {
    const [left, length] = extent(traced, 1.5);
    context.fillRect(left, 10, length, HEIGHT - 20);
  }
  const [left, length] = extent(state.view, 4);
  context.strokeStyle = text;
  context.lineWidth = 1.5;
  context.beginPath();
  context.roundRect(left - 1, 5, length + 2, HEIGHT - 10, 3);
  context.stroke();

  context.font = `11px ${font}`;
  context.textBaseline = "middle";
  context.fillStyle = faint;
  context.fillText(
    `${duration(Math.min(state.length, whole))} of ${duration(whole)} in view`,
    12,
    HEIGHT / 2,
  );
}

// A drag selects a range. A click goes to the window there, or else moves the view.
export function listenToOverview(canvas, state) {
  let from = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (!state.overview || event.offsetX < GUTTER) return;
    from = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", ({ offsetX }) => {
    if (from === null || Math.abs(offsetX - from) < 4) return;
    state.show(...[from, offsetX].sort((a, b) => a - b).map((x) => timeAt(canvas, state, x)));
  });
  canvas.addEventListener("pointerup", ({ offsetX }) => {
    if (from !== null && Math.abs(offsetX - from) < 4) {
      const [before, at, after] = [-5, 0, 5].map((by) => timeAt(canvas, state, offsetX + by));
      const { windows, mostlyGaps } = state.overview;
      const traced =
        mostlyGaps && windows.find(({ start, end }) => start <= after && end >= before);
      if (traced) state.frame(traced);
      else state.show(at - state.length / 2, at + state.length / 2);
    }
    from = null;
  });
  canvas.addEventListener("pointercancel", () => (from = null));
}
