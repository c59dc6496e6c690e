// Strokes that the canvases share.

const patterns = new Map();

export function hatching(context, colour) {
  if (!patterns.has(colour)) {
    const tile = new OffscreenCanvas(8, 8).getContext("2d");
    tile.strokeStyle = colour;
    tile.stroke(new Path2D("M-1 9L9 -1M-1 1L1 -1M7 9L9 7"));
    patterns.set(colour, context.createPattern(tile.canvas, "repeat"));
  }
  return patterns.get(colour);
}

export function outline(context, { x, y, width, height }, colour, thickness, dashes = []) {
  context.strokeStyle = colour;
  context.lineWidth = thickness;
  context.setLineDash(dashes);
  context.strokeRect(x + thickness / 2, y + thickness / 2, width - thickness, height - thickness);
  context.setLineDash([]);
}

// The first of `texts` that fits, or else as much of the last as does. Returns its width.
export function write(context, texts, x, y, room, colour) {
  if (room < 16) return 0;
  const all = [texts].flat();
  let shown = all.find((text) => context.measureText(text).width <= room) ?? all.at(-1);
  let width = context.measureText(shown).width;
  for (let letters = null; width > room; width = context.measureText(shown).width) {
    letters ??= [...shown];
    letters.length = Math.min(letters.length - 1, Math.floor((letters.length * room) / width));
    if (letters.length < 2) return 0;
    shown = `${letters.join("")}…`;
  }
  context.fillStyle = colour;
  context.fillText(shown, x, y + 0.5);
  return width;
}
