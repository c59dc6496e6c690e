// Strokes that the canvases share.

/** @type {Map<string, CanvasPattern | null>} */
const patterns = new Map();

/**
 * @param {Context} context
 * @param {string} colour
 */
export function hatching(context, colour) {
  if (!patterns.has(colour)) {
    const tile = new OffscreenCanvas(8, 8).getContext("2d");
    if (!tile) return colour;
    tile.strokeStyle = colour;
    tile.stroke(new Path2D("M-1 9L9 -1M-1 1L1 -1M7 9L9 7"));
    patterns.set(colour, context.createPattern(tile.canvas, "repeat"));
  }
  return patterns.get(colour) ?? colour;
}

/**
 * @param {Context} context
 * @param {Rectangle} box
 * @param {string} colour
 * @param {number} thickness
 * @param {number[]} dashes
 */
export function outline(context, { x, y, width, height }, colour, thickness, dashes = []) {
  context.strokeStyle = colour;
  context.lineWidth = thickness;
  context.setLineDash(dashes);
  context.strokeRect(x + thickness / 2, y + thickness / 2, width - thickness, height - thickness);
  context.setLineDash([]);
}

/**
 * The first of `texts` that fits, or else as much of the last as does. Returns its width.
 * @param {Context} context
 * @param {string | string[]} texts
 * @param {number} x
 * @param {number} y
 * @param {number} room
 * @param {string} colour
 */
export function write(context, texts, x, y, room, colour) {
  if (room < 16) return 0;
  const all = [texts].flat();
  let shown = all.find((text) => context.measureText(text).width <= room) ?? all[all.length - 1];
  let width = context.measureText(shown).width;
  const letters = width > room ? [...shown] : [];
  for (; width > room; width = context.measureText(shown).width) {
    letters.length = Math.min(letters.length - 1, Math.floor((letters.length * room) / width));
    if (letters.length < 2) return 0;
    shown = `${letters.join("")}…`;
  }
  context.fillStyle = colour;
  context.fillText(shown, x, y + 0.5);
  return width;
}
