// What surrounds the boxes: the ruler, the grid, the names on the left and the selected range.

import { write } from "./brush.js";
import { duration, instant, percent, printable, streamName } from "./format.js";
import { AXIS, GUTTER, PROCESS } from "./scene.js";
import { colours } from "./theme.js";

const TICK_SPACING = 120;

/**
 * @template {Band} T
 * @param {Scene} scene
 * @param {T[]} rows
 */
const visible = (scene, rows) => rows.filter(({ y, height }) => y + height > 0 && y < scene.height);

/**
 * @param {State} state
 * @param {Scene} scene
 */
export function ticksOf({ view, length, loaded }, scene) {
  const rough = (length * TICK_SPACING) / Math.max(1, scene.width - GUTTER);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((multiple) => multiple * power >= rough) ?? 10);
  const ticks = [];
  const last = Math.min(view.end, loaded.duration);
  for (let index = Math.max(0, Math.ceil(view.start / step)); index * step <= last; index++) {
    ticks.push({ x: Math.round(scene.x(index * step)), text: instant(index * step, step) });
  }
  return ticks;
}

/**
 * @param {Context} context
 * @param {Scene} scene
 * @param {Tick[]} ticks
 */
export function paintGrid(context, scene, ticks) {
  context.fillStyle = colours().rule;
  context.globalAlpha = 0.45;
  for (const { x } of ticks) context.fillRect(x, AXIS, 1, scene.height);
  context.globalAlpha = 1;
  for (const { y, height } of visible(scene, [...scene.tracks, ...scene.processes])) {
    context.fillRect(0, y + height - 1, scene.width, 1);
  }
  context.fillStyle = colours().panel;
  for (const { y } of visible(scene, scene.processes)) {
    context.fillRect(0, y, scene.width, PROCESS - 1);
  }
}

/**
 * @param {Context} context
 * @param {Scene} scene
 * @param {Tick[]} ticks
 */
export function paintAxis(context, scene, ticks) {
  context.fillStyle = colours().page;
  context.fillRect(0, 0, scene.width, AXIS);
  context.fillStyle = colours().rule;
  context.fillRect(0, AXIS - 1, scene.width, 1);
  context.fillRect(GUTTER - 1, 0, 1, scene.height);
  for (const { x } of ticks) context.fillRect(x, 6, 1, AXIS - 6);
  context.font = `11px ${colours().font}`;
  for (const { x, text } of ticks) write(context, text, x + 5, AXIS / 2, 200, colours().faint);
}

/**
 * @param {Context} context
 * @param {Scene} scene
 * @param {Overview} overview
 */
export function paintGutter(context, scene, { processes }) {
  const { text, faint, font } = colours();
  const hasHosts = new Set(processes.map(({ host }) => host)).size > 1;
  for (const { process, y, isFolded } of visible(scene, scene.processes)) {
    const middle = y + PROCESS / 2;
    const title = process.rank === null ? printable(process.name ?? "?") : `rank ${process.rank}`;
    const host = hasHosts && process.host ? `${printable(process.host)} · ` : "";
    paintChevron(context, 12, middle, isFolded);
    context.font = `600 12px ${font}`;
    const left = 30 + write(context, title, 22, middle, GUTTER - 90, text);
    context.font = `11px ${font}`;
    write(
      context,
      host ? host + process.pid : `pid ${process.pid}`,
      left,
      middle,
      GUTTER - left - 6,
      faint,
    );
  }
  for (const { track, y, height, isFolded } of visible(scene, scene.tracks)) {
    // The name stays in sight while a tall track scrolls.
    const top = Math.min(Math.max(y, AXIS), y + height - 34);
    const [name, remark] = describeTrack(track);
    if (track.stream === undefined) paintChevron(context, 20, top + 11, isFolded);
    context.font = `12px ${font}`;
    write(context, name, 30, top + 11, GUTTER - 36, text);
    context.font = `10.5px ${font}`;
    write(context, remark, 30, top + 24, GUTTER - 36, faint);
  }
}

/** @param {Track} track */
function describeTrack({ pid, tid, name, stream, device, ran }) {
  if (device !== undefined) {
    const gpu = device < 0 ? "GPU" : `GPU ${device}`;
    return stream ? [`${gpu} stream ${stream}`, "GPU time"] : [gpu, "idle time"];
  }
  if (stream !== undefined)
    return [streamName(stream).replace(/0x.{3,}(.{8})$/, "…$1"), "host time, not GPU time"];
  const running = ran === null ? "" : ` · ran ${percent(ran)}`;
  return [printable(name ?? "thread"), (tid === pid ? "main" : tid) + running];
}

/**
 * @param {Context} context
 * @param {number} x
 * @param {number} y
 * @param {boolean} isFolded
 */
function paintChevron(context, x, y, isFolded) {
  context.strokeStyle = colours().faint;
  context.lineWidth = 1.25;
  context.stroke(
    new Path2D(isFolded ? `M${x - 1.5} ${y - 3}l3 3l-3 3` : `M${x - 3} ${y - 1.5}l3 3l3 -3`),
  );
}

/**
 * @param {Context} context
 * @param {Scene} scene
 * @param {Interval} range
 */
export function paintRange(context, scene, { start, end }) {
  const [left, right] = [Math.max(scene.x(start), GUTTER), Math.min(scene.x(end), scene.width)];
  if (right < left) return;
  const { accent, font } = colours();
  context.fillStyle = accent;
  context.globalAlpha = 0.1;
  context.fillRect(left, AXIS, right - left, scene.height);
  context.globalAlpha = 1;
  for (const x of [start, end].map(scene.x))
    if (x >= GUTTER) context.fillRect(x, 3, 1, scene.height);
  context.font = `600 11px ${font}`;
  const text = duration(end - start);
  const width = context.measureText(text).width;
  const from = (left + right - width) / 2;
  context.fillRect(Math.min(left, from - 5), 3, Math.max(right - left, width + 10), AXIS - 6);
  write(context, text, from, AXIS / 2, width + 16, "#fff");
}
