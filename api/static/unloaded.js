// Marks the time in view that the page has no picture of. Left blank, it would pass for idle.

import { write } from "./brush.js";
import { AXIS, GUTTER } from "./scene.js";
import { colours } from "./theme.js";

/**
 * The parts of the view that the picture does not tell of, each with the reason.
 * @param {State} state
 * @returns {(Interval & { words: string })[]}
 */
export function unloadedParts({ overview, picture, view, connection }) {
  if (!overview) return [];
  const { duration, isGrowing } = overview;
  const { start, end } = picture?.covers ?? { start: 0, end: 0 };
  const words = connection === "open" ? "loading…" : "not loaded";
  const ahead = connection === "open" ? "not written yet" : "not loaded";
  return [
    { start: 0, end: Math.min(start, duration), words },
    { start: Math.max(end, 0), end: duration, words },
    { start: duration, end: isGrowing ? Infinity : duration, words: ahead },
  ]
    .map((part) => ({
      ...part,
      start: Math.max(part.start, view.start),
      end: Math.min(part.end, view.end),
    }))
    .filter((part) => part.end > part.start);
}

/**
 * @param {Context} context
 * @param {Scene} scene
 * @param {State} state
 */
export function paintUnloaded(context, scene, state) {
  const { faint, rule, page } = colours();
  for (const { start, end, words } of unloadedParts(state)) {
    const left = Math.max(scene.x(start), GUTTER);
    const width = scene.x(end) - left;
    Object.assign(context, { fillStyle: page }).fillRect(left, AXIS, width, scene.height);
    Object.assign(context, { fillStyle: rule, globalAlpha: 0.6 });
    context.fillRect(left, AXIS, width, scene.height);
    context.globalAlpha = 1;
    const length = context.measureText(words).width;
    const [x, y] = [left + (width - length) / 2, (AXIS + scene.height) / 2];
    if (length + 8 < width) write(context, words, x, y, width, faint);
  }
}
