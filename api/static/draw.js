// Paints a scene.

import { prepare } from "./dom.js";
import { STATE_NAMES, gapTitle, instant, percent, printable } from "./format.js";
import { isError, isSame } from "./model.js";
import { AXIS, GUTTER, PROCESS } from "./scene.js";
import { colours } from "./theme.js";

const TICK_SPACING = 120;
const STATUS_MARKS = { raised: "✕ ", inferred: "? ", open: "▸ ", ok: "" };
const PAINTERS = { span: paintSpan, sample: paintSample, line: paintLine, gap: paintGap };

export function drawTimeline(canvas, scene, state) {
  const context = prepare(canvas, scene.width, scene.height);
  if (!state.overview) return;
  context.textBaseline = "middle";
  const ticks = ticksOf(state, scene);
  paintGrid(context, scene, ticks);
  context.font = `11px ${colours().font}`;
  for (const box of scene.boxes) PAINTERS[box.item.type](context, box);
  for (const box of scene.boxes) {
    if (isSame(box.item, state.selected)) outline(context, box, colours().text, 2);
    else if (isSame(box.item, state.hovered)) outline(context, box, colours().faint, 1);
  }
  paintGutter(context, scene);
  paintAxis(context, scene, ticks);
}

function ticksOf({ view, length, overview }, scene) {
  const rough = (length * TICK_SPACING) / Math.max(1, scene.width - GUTTER);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const ticks = [];
  const last = Math.min(view.end, overview.duration);
  for (let index = Math.max(0, Math.ceil(view.start / step)); index * step <= last; index++) {
    ticks.push({ x: Math.round(scene.x(index * step)), text: instant(index * step, step) });
  }
  return ticks;
}

function paintGrid(context, scene, ticks) {
  context.fillStyle = colours().panel;
  for (const { y } of scene.processes) context.fillRect(0, y, scene.width, PROCESS);
  context.fillStyle = colours().rule;
  for (const { y, height } of scene.tracks) context.fillRect(0, y + height - 1, scene.width, 1);
  context.globalAlpha = 0.45;
  for (const { x } of ticks) context.fillRect(x, AXIS, 1, scene.height);
  context.globalAlpha = 1;
}

function paintAxis(context, scene, ticks) {
  context.fillStyle = colours().page;
  context.fillRect(0, 0, scene.width, AXIS);
  context.fillStyle = colours().rule;
  context.fillRect(0, AXIS - 1, scene.width, 1);
  context.fillRect(GUTTER - 1, 0, 1, scene.height);
  for (const { x } of ticks) context.fillRect(x, 6, 1, AXIS - 6);
  context.font = `11px ${colours().font}`;
  for (const { x, text } of ticks) write(context, text, x + 5, AXIS / 2, 200, colours().faint);
}

function paintGutter(context, scene) {
  const { text, faint, font } = colours();
  for (const { process, y } of scene.processes) {
    context.font = `11px ${font}`;
    const id =
      process.rank === null ? `pid ${process.pid}` : `rank ${process.rank} · ${process.pid}`;
    const idWidth = context.measureText(id).width;
    write(context, id, GUTTER - 10 - idWidth, y + PROCESS / 2, GUTTER, faint);
    context.font = `600 12px ${font}`;
    write(
      context,
      printable(process.name ?? "?"),
      12,
      y + PROCESS / 2,
      GUTTER - 30 - idWidth,
      text,
    );
  }
  for (const { track, y } of scene.tracks) {
    context.font = `12px ${font}`;
    write(context, printable(track.name ?? "thread"), 20, y + 12, GUTTER - 30, text);
    context.font = `10.5px ${font}`;
    write(context, describeTrack(track), 20, y + 26, GUTTER - 30, faint);
  }
}

function describeTrack({ pid, tid, states_ns: states }) {
  const sampled = Object.values(states).reduce((sum, ns) => sum + ns, 0);
  const running = sampled ? ` · ran ${percent((states.running ?? 0) / sampled)}` : "";
  return (tid === pid ? "main" : tid) + running;
}

function paintSpan(context, box) {
  const { item, x, y, width, height } = box;
  if (isError(item)) return paintError(context, box);
  const { danger, warning, ink } = colours();
  const alone = item.count === 1;
  // Merged spans are as solid as they are dense.
  if (!alone) context.globalAlpha = 0.45 + 0.55 * Math.min(1, item.busy / (item.end - item.start));
  else if (item.status === "inferred") context.globalAlpha = 0.4;
  context.fillStyle = colours().of(item.label);
  if (alone && item.status === "raised") context.fillStyle = danger;
  if (alone && item.status === "open") {
    const fade = context.createLinearGradient(x, 0, x + width, 0);
    fade.addColorStop(0.5, context.fillStyle);
    fade.addColorStop(1, colours().page);
    context.fillStyle = fade;
  }
  context.fillRect(x, y, alone && width > 3 ? width - 0.5 : width, height);
  context.globalAlpha = 1;
  if (!alone) {
    context.fillStyle = item.status === "raised" ? danger : warning;
    if (item.status !== "ok") context.fillRect(x, y, width, 4);
    return;
  }
  if (item.status === "inferred" || item.status === "open") {
    context.setLineDash(item.status === "inferred" ? [3, 2] : []);
    outline(context, box, warning, 1);
    context.setLineDash([]);
  }
  const colour = item.status === "raised" ? "#fff" : ink;
  if (width < 23) return;
  const { text, shortText } = item.label;
  const name = context.measureText(text).width <= width - 7 ? text : shortText;
  write(context, STATUS_MARKS[item.status] + name, x + 4, y + height / 2, width - 7, colour);
}

// A diamond, drawn out where it stands for several.
function paintError(context, { x, y, width, height }) {
  const [middle, tip] = [y + height / 2, 5.5];
  const shape = new Path2D(
    `M${x} ${middle}L${x + tip} ${y}H${x + width - tip}L${x + width} ${middle}` +
      `L${x + width - tip} ${y + height}H${x + tip}Z`,
  );
  context.fillStyle = colours().danger;
  context.fill(shape);
  context.strokeStyle = colours().page;
  context.lineWidth = 1;
  context.stroke(shape);
}

function paintSample(context, { item, x, y, width, height }) {
  context.fillStyle = colours()[STATE_NAMES.has(item.state) ? item.state : "faint"];
  context.fillRect(x, y, width, height);
}

// Paler than spans, and in italics: these edges are only as exact as the sampling.
function paintLine(context, { item, x, y, width, height }) {
  context.fillStyle = colours().of(item.label);
  context.fillRect(x, y, width > 3 ? width - 1 : width, height);
  if (width < 24) return;
  const upright = context.font;
  context.font = `italic ${upright}`;
  const text = width > 160 ? item.label.text : item.label.shortText;
  write(context, text, x + 4, y + height / 2, width - 8, colours().text);
  context.font = upright;
}

function paintGap(context, { item, x, y, width, height }) {
  const colour = item.reason === "lost" ? colours().danger : colours().hatch;
  context.fillStyle = hatching(context, colour);
  context.fillRect(x, y + PROCESS, width, height - PROCESS);
  context.fillStyle = colour;
  context.fillRect(x, y + PROCESS - 2, width, 2);
  const title = gapTitle(item);
  if (context.measureText(title).width + 12 > width) return;
  write(context, title, x + 6, y + PROCESS / 2 - 1, width, item.lost ? colour : colours().faint);
}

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

function outline(context, { x, y, width, height }, colour, thickness) {
  context.strokeStyle = colour;
  context.lineWidth = thickness;
  context.strokeRect(x + thickness / 2, y + thickness / 2, width - thickness, height - thickness);
}

function write(context, text, x, y, room, colour) {
  if (room < 16) return;
  let shown = text;
  let width = context.measureText(shown).width;
  for (let letters = null; width > room; width = context.measureText(shown).width) {
    letters ??= [...text];
    letters.length = Math.min(letters.length - 1, Math.floor((letters.length * room) / width));
    if (letters.length < 2) return;
    shown = `${letters.join("")}…`;
  }
  context.fillStyle = colour;
  context.fillText(shown, x, y + 0.5);
}
