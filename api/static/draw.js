// Paints a scene.

import { paintArrows } from "./arrows.js";
import { hatching, outline, write } from "./brush.js";
import { paintRun } from "./devices.js";
import { prepare } from "./dom.js";
import { gapTitle } from "./format.js";
import { paintAxis, paintGrid, paintGutter, paintRange, ticksOf } from "./margins.js";
import { isError, isSame } from "./model.js";
import { isRough } from "./nest.js";
import { PROCESS } from "./scene.js";
import { colours } from "./theme.js";
import { paintUnloaded } from "./unloaded.js";

const STATUS_MARKS = { raised: "✕ ", inferred: "? ", open: "▸ ", ok: "" };
const UNMATCHED = 0.22;
const MIN_LABELLED = 23;

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 * @param {State} state
 */
export function drawTimeline(canvas, scene, state) {
  const context = prepare(canvas, scene.width, scene.height);
  if (!state.overview) return;
  context.textBaseline = "middle";
  const ticks = ticksOf(state, scene);
  paintGrid(context, scene, ticks);
  context.font = `11px ${colours().font}`;
  for (const box of scene.boxes) {
    context.globalAlpha = state.picture?.isSearched && box.item.matches === false ? UNMATCHED : 1;
    if (box.item.type === "run") paintRun(context, box, box.item, scene.x(1) - scene.x(0));
    else paintBox(context, box);
  }
  context.globalAlpha = 1;
  paintUnloaded(context, scene, state);
  paintArrows(context, scene, state);
  for (const box of scene.boxes) {
    if (isSame(box.item, state.selected)) outline(context, box, colours().text, 2);
    else if (isSame(box.item, state.hovered)) outline(context, box, colours().faint, 1);
  }
  if (state.step) paintStepEdges(context, scene, state.located(state.step));
  paintGutter(context, scene, state.overview);
  paintAxis(context, scene, ticks);
  if (state.range) paintRange(context, scene, state.range);
}

/**
 * @param {Context} context
 * @param {Scene} scene
 * @param {Interval} step
 */
function paintStepEdges(context, scene, { start, end }) {
  context.fillStyle = colours().accent;
  for (const time of [start, end]) context.fillRect(Math.round(scene.x(time)), 0, 1, scene.height);
}

/**
 * @param {Context} context
 * @param {Box} box
 */
function paintBox(context, box) {
  const { item } = box;
  if (item.type === "span") paintSpan(context, box, item);
  else if (item.type === "sample") paintSample(context, box, item);
  else if (item.type === "frame") paintFrame(context, box, item);
  else if (item.type === "gap") paintGap(context, box, item);
}

/**
 * @param {Context} context
 * @param {Rectangle} box
 * @param {Span} item
 */
function paintSpan(context, box, item) {
  const { x, y, width, height } = box;
  if (isError(item)) return paintError(context, box);
  const { danger, warning, ink } = colours();
  const [alone, opacity] = [item.count === 1, context.globalAlpha];
  // Merged spans are as solid as they are dense.
  if (!alone) context.globalAlpha *= 0.55 + 0.45 * Math.min(1, item.busy / (item.end - item.start));
  else if (item.status === "inferred") context.globalAlpha *= 0.4;
  const colour = alone && item.status === "raised" ? danger : colours().of(item.label);
  context.fillStyle = colour;
  if (alone && item.status === "open") {
    const fade = context.createLinearGradient(x, 0, x + width, 0);
    fade.addColorStop(0.5, colour);
    fade.addColorStop(1, colours().page);
    context.fillStyle = fade;
  }
  fillBox(context, box, alone);
  context.globalAlpha = opacity;
  if (!alone) {
    if (item.status === "ok") return;
    context.fillStyle = item.status === "raised" ? danger : warning;
    return context.fillRect(x, y, width, 4);
  }
  if (item.status === "inferred") outline(context, box, warning, 1, [3, 2]);
  if (item.status === "open") outline(context, box, warning, 1);
  if (width < MIN_LABELLED) return;
  const texts = item.label.texts.map((text) => STATUS_MARKS[item.status] + text);
  write(context, texts, x + 4, y + height / 2, width - 7, item.status === "raised" ? "#fff" : ink);
}

/**
 * @param {Context} context
 * @param {Rectangle} box
 * @param {boolean} standsApart
 */
function fillBox(context, { x, y, width, height }, standsApart) {
  if (width < 6 || !standsApart) return context.fillRect(x, y, width, height);
  context.beginPath();
  context.roundRect(x, y, width - 0.75, height, 2);
  context.fill();
}

/**
 * A diamond, stretched where it stands for several errors.
 * @param {Context} context
 * @param {Rectangle} box
 */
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

/**
 * @param {Context} context
 * @param {Rectangle} box
 * @param {Sample} item
 */
function paintSample(context, { x, y, width, height }, item) {
  context.fillStyle = colours().ofState(item.state);
  context.fillRect(x, y, width, height);
}

/**
 * An approximate frame is pale, dotted and in italics.
 * @param {Context} context
 * @param {Rectangle} box
 * @param {Frame} item
 */
function paintFrame(context, box, item) {
  const { x, y, width, height } = box;
  const { ink, faint, page, font } = colours();
  const rough = isRough(item);
  const opacity = context.globalAlpha;
  if (rough) {
    context.fillStyle = page; // over the hatching of a gap
    fillBox(context, box, true);
    context.globalAlpha *= 0.45;
  }
  context.fillStyle = colours().of(item.label);
  fillBox(context, box, true);
  if (rough && width > 8) outline(context, { ...box, width: width - 1 }, faint, 1, [1, 2]);
  context.globalAlpha = opacity;
  if (width < MIN_LABELLED) return;
  if (rough) context.font = `italic 11px ${font}`;
  const { texts } = item.label;
  const worthCutting = width > 240 ? texts.slice(0, 1) : texts;
  write(context, worthCutting, x + 4, y + height / 2, width - 7, rough ? faint : ink);
  if (rough) context.font = `11px ${font}`;
}

/**
 * @param {Context} context
 * @param {Rectangle} box
 * @param {Gap} item
 */
function paintGap(context, { x, y, width, height }, item) {
  const colour = item.reason === "lost" ? colours().danger : colours().hatch;
  context.fillStyle = hatching(context, colour);
  context.fillRect(x, y + PROCESS, width, height - PROCESS);
  context.fillStyle = colour;
  context.fillRect(x, y + PROCESS - 2, width, 2);
  const title = gapTitle(item);
  if (width < 60 || context.measureText(title).width + 12 > width) return;
  write(context, title, x + 6, y + PROCESS / 2 - 1, width, item.lost ? colour : colours().faint);
}
