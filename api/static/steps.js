// The strip of all steps' durations. Steps lie side by side in it, whatever their length.

import { byId, element, fill, prepare } from "./dom.js";
import { count, duration } from "./format.js";
import { GUTTER } from "./scene.js";
import { colours } from "./theme.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

const HEIGHT = 62;
const [TOP, FLOOR] = [6, 50]; // of the bars; the marks of traced steps lie below them
const INSET = 8;
const REACH = 3; // pixels beside a thin bar, within which the pointer means it
const DRAG_THRESHOLD = 4;
const [LONG, TALLEST] = [2, 5]; // times the median
const FEWEST = 20; // steps across the strip

/** @param {Api["StepPlace"] | null} step */
export const lengthOf = (step) => (step ? Number(BigInt(step.end_ns) - BigInt(step.start_ns)) : 0);

/** @param {Api["StepPlace"]} step */
export const howObserved = ({ traced, slowed }) =>
  traced ? "traced whole, which slowed it" : slowed ? "slowed by tracing" : "not traced";

/**
 * Maps the indices in view to pixels and back.
 * @param {State} state
 * @param {number} canvasWidth
 */
function scaleOf({ strip, stripRange }, canvasWidth) {
  const first = stripRange?.first ?? strip?.first ?? 0;
  const last = stripRange?.last ?? strip?.last ?? 0;
  const each = (canvasWidth - INSET) / Math.max(last - first + 1, FEWEST);
  return {
    first,
    last,
    each,
    x: (/** @type {number} */ index) => (index - first) * each,
    indexAt: (/** @type {number} */ x) => first + x / each,
  };
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {State} state
 * @param {number} pageWidth
 */
export function drawSteps(canvas, state, pageWidth) {
  const width = Math.max(pageWidth - GUTTER, 0);
  const context = prepare(canvas, width, HEIGHT);
  if (!state.strip || !state.overview) return;
  const { bars, median_ns: median, steps_per_bar: size } = state.strip;
  const { accent, faint, found, hatch, page, text } = colours();
  const { x, each } = scaleOf(state, width);
  const longest = Math.max(...bars.flatMap((bar) => [bar.longest, bar.left_out].map(lengthOf)));
  const tallest = median ? Math.min(Math.max(longest, median), TALLEST * median) : longest;
  const barWidth = Math.max(size * each - (size * each >= 4 ? 1 : 0), 1);
  /** @param {number} ns */
  const heightOf = (ns) => Math.max(1, (FLOOR - TOP) * Math.min(ns / tallest, 1));
  /**
   * @param {number} left
   * @param {number} ns
   * @param {string} colour
   * @param {number} opacity
   */
  function paint(left, ns, colour, opacity) {
    if (!ns) return;
    Object.assign(context, { fillStyle: colour, globalAlpha: opacity });
    context.fillRect(left, FLOOR - heightOf(ns), barWidth, heightOf(ns));
    if (ns > tallest) context.fillRect(left, TOP - 4, barWidth, 2); // it is cut off
    context.globalAlpha = 1;
  }
  for (const bar of bars) {
    const [left, ns] = [x(bar.first), lengthOf(bar.longest)];
    const isLong = median && ns > LONG * median;
    paint(left, lengthOf(bar.left_out), hatch, 1);
    paint(left, ns, page, 1);
    paint(left, ns, isLong ? found : accent, isLong ? 1 : 0.35);
    if (!isLong) paint(left, bar.shortest_ns ?? 0, accent, 0.35);
    context.fillStyle = accent;
    if (bar.traced) context.fillRect(left, FLOOR + 3, Math.max(barWidth, 2), 5);
  }
  if (median) {
    Object.assign(context, { fillStyle: faint, globalAlpha: 0.6 });
    context.fillRect(0, Math.round(FLOOR - heightOf(median)), width - INSET, 1);
    context.globalAlpha = 1;
  }
  const { step, strip } = state;
  if (step?.recording === strip.recording && step.pid === (strip.pid ?? step.pid)) {
    const across = Math.max(each, 2) + 3;
    Object.assign(context, { strokeStyle: text, lineWidth: 1.5 });
    context.beginPath();
    context.roundRect(x(step.index + 0.5) - across / 2 - 0.5, 1, across, HEIGHT - 2, 3);
    context.stroke();
  }
}

/**
 * The longest step near the pointer; below the bars, a traced one.
 * @param {HTMLCanvasElement} canvas
 * @param {State} state
 * @param {MouseEvent} event
 */
function stepAt(canvas, state, { offsetX, offsetY }) {
  if (!state.strip) return null;
  const { bars, steps_per_bar: size } = state.strip;
  const { indexAt, each } = scaleOf(state, canvas.clientWidth);
  const reach = size * each < 2 * REACH ? REACH : 0;
  const [from, to] = [indexAt(offsetX - reach), indexAt(offsetX + reach)];
  const near = bars.filter(({ first }) => first <= to && from < first + size);
  const traced = offsetY > FLOOR ? near.flatMap((bar) => bar.traced ?? []) : [];
  const all = near.flatMap((bar) => [bar.longest ?? [], bar.left_out ?? []].flat());
  return (traced.length ? traced : all).sort((a, b) => lengthOf(b) - lengthOf(a)).at(0) ?? null;
}

/**
 * @param {Api["StepPlace"]} step
 * @param {Api["StepStrip"]} strip
 */
function describe(step, { median_ns: median, steps_per_bar: size }) {
  const ns = lengthOf(step);
  return [
    `Step ${step.index}${step.rank === null ? "" : `, rank ${step.rank}`}`,
    duration(ns) + (median ? `, ${(ns / median).toFixed(1)}× the median` : ""),
    howObserved(step),
    size > 1 && `A bar is the longest of ${count(size)} steps. The wheel zooms.`,
  ];
}

/**
 * A click shows a step. The wheel zooms the strip, and a drag pans it.
 * @param {HTMLCanvasElement} canvas
 * @param {State} state
 */
function listenToPointer(canvas, state) {
  /**
   * @param {number} first
   * @param {number} steps
   */
  function narrow(first, steps) {
    const [lowest, highest] = [state.strip?.first ?? 0, state.strip?.last ?? 0];
    const from = Math.round(Math.max(lowest, Math.min(first, highest + 1 - steps)));
    const isAll = steps > highest - lowest;
    state.set({ stripRange: isAll ? null : { first: from, last: from + steps - 1 } });
  }
  /** @type {{ x: number, scale: ReturnType<typeof scaleOf>, dragging: boolean } | null} */
  let press = null;
  canvas.onpointerdown = ({ offsetX, pointerId }) => {
    press = { x: offsetX, scale: scaleOf(state, canvas.clientWidth), dragging: false };
    canvas.setPointerCapture(pointerId);
  };
  canvas.onpointermove = (event) => {
    if (press && (press.dragging ||= Math.abs(event.offsetX - press.x) >= DRAG_THRESHOLD)) {
      const { first, last, each } = press.scale;
      narrow(first - (event.offsetX - press.x) / each, last - first + 1);
      return hideTooltip();
    }
    const step = stepAt(canvas, state, event);
    if (step && state.strip) showTooltip(describe(step, state.strip), event);
    else hideTooltip();
  };
  canvas.onpointerup = (event) => {
    const step = press && !press.dragging && stepAt(canvas, state, event);
    if (step) state.showStep(step);
    press = null;
  };
  canvas.onpointercancel = () => (press = null);
  canvas.onpointerleave = hideTooltip;
  canvas.onwheel = (event) => {
    event.preventDefault();
    const { first, last, indexAt } = scaleOf(state, canvas.clientWidth);
    const [before, anchor] = [last - first + 1, indexAt(event.offsetX)];
    const round = event.deltaY > 0 ? Math.ceil : Math.floor;
    const steps = Math.max(FEWEST, round(before * 2 ** (event.deltaY / 200)));
    narrow(anchor - ((anchor - first) * steps) / before, steps);
  };
}

/**
 * Offers each process, and all ranks of a recording together.
 * @param {State} state
 */
function showProcesses({ strip, overview }) {
  const picker = byId("steps-of");
  const processes = strip?.processes ?? [];
  const recordings = [...new Set(processes.map(({ recording }) => recording))];
  const entries = recordings.flatMap((recording) => {
    const own = processes.filter((process) => process.recording === recording);
    const host = overview?.processes.find((process) => process.recording === recording)?.host;
    const where = recordings.length > 1 ? `, ${host}` : "";
    const each = own.map(({ pid, rank }) => [
      `${recording}_${pid}`,
      (rank === null ? `pid ${pid}` : `rank ${rank}`) + where,
    ]);
    const hasRanks = own.some(({ rank }) => rank !== null);
    return hasRanks ? [[`${recording}`, `all ranks${where}`], ...each] : each;
  });
  // Filling it anew would close it under the pointer.
  if (picker.dataset.entries !== JSON.stringify(entries)) {
    picker.dataset.entries = JSON.stringify(entries);
    fill(
      picker,
      entries.map(([value, text]) => Object.assign(element("option", text), { value })),
    );
  }
  Object.assign(picker, { value: strip && spellWhose(strip), hidden: processes.length < 2 });
  byId("step-key").hidden = !picker.hidden;
}

/** @param {Whose} whose */
export const spellWhose = ({ recording, pid }) =>
  pid === null ? `${recording}` : `${recording}_${pid}`;

/**
 * @param {State} state
 * @param {(index: number) => unknown} goToStep
 */
export function connectSteps(state, goToStep) {
  const [number, picker] = [byId("step-number"), byId("steps-of")];
  listenToPointer(byId("steps"), state);
  /** @param {number} by */
  const move = (by) => () =>
    goToStep(state.step ? state.step.index + by : (state.strip?.first ?? 0));
  byId("previous-step").onclick = move(-1);
  byId("next-step").onclick = move(1);
  number.onchange = () => {
    if (Number.isSafeInteger(number.valueAsNumber)) goToStep(number.valueAsNumber);
    number.blur();
  };
  picker.onchange = () => {
    const [recording, pid = null] = picker.value.split("_").map(Number);
    state.set({ stripOf: { recording, pid }, stripRange: null });
    if (state.step) goToStep(state.step.index);
    picker.blur();
  };
  state.on(["overview"], () => (byId("step-strip").hidden = !state.overview?.summary.steps));
  state.on(["strip"], () => showProcesses(state));
  state.on(["step", "strip", "stripRange"], () => {
    if (document.activeElement !== number) number.value = String(state.step?.index ?? "");
    const { first, last } = scaleOf(state, 0);
    const words = `steps ${first} to ${last}${state.stripRange ? ", zoomed" : ""}`;
    fill(byId("steps-in-view"), state.strip && words);
  });
}
