// One thread as one picture: each span under the Python lines and modules of its stack.
//
// Nothing records when a line begins or ends. Its box reaches from the first span on it to the
// last of a run of such spans. Where there is no span for a while, samples stand in.

import { runsPython } from "./kinds.js";

const LONG_HOLE = 15e6; // more than the time between two samples

/**
 * Mostly from samples, or from merged spans, of which only the longest gave its stack.
 * @param {Frame} frame
 */
export const isRough = (frame) => frame.sampled || frame.certainty < 0;

/**
 * Gives every span a `row`, and adds the boxes of type "frame".
 * A hidden span gets no box, nor does a line that has only such spans.
 * @param {Span[]} spans
 * @param {Sample[]} samples
 * @param {number} resolution
 * @param {boolean} onlyMatches
 */
export function nest(spans, samples, resolution, onlyMatches) {
  const longHole = Math.max(LONG_HOLE, 2 * resolution);
  const children = Map.groupBy(spans, parentFinder(spans));
  /** @type {(Span | Frame)[]} */
  const items = [];
  /** @type {Set<Span | Frame>} */
  const shown = new Set();
  let rows = 0;

  /**
   * Returns whether the search finds anything among them, and whether any is shown.
   * @param {Span | null} parent
   * @param {number} top
   * @returns {[boolean, boolean]}
   */
  function place(parent, top) {
    const own = (children.get(parent) ?? []).sort((a, b) => a.start - b.start);
    const hasHoles = !parent || (parent.count === 1 && runsPython(parent.label.kind));
    /** @type {Frame[]} */
    const open = [];
    let [anyMatches, anyShown] = [false, false];
    for (const leaf of hasHoles ? withSamples(own, parent, samples, longHole) : own) {
      const sampled = leaf.type === "sample";
      // The spans in a merged box may belong to any of those merged above it.
      const steps = parent && parent.count > 1 ? [] : beyond(parent?.path ?? [], leaf.path);
      let kept = 0;
      while (kept < steps.length && continues(open[kept], steps[kept], leaf, longHole)) kept++;
      open.length = kept;
      for (const label of steps.slice(kept)) {
        const { recording, pid, tid, start, end } = leaf;
        /** @type {Frame} */
        const frame = {
          type: "frame",
          recording,
          pid,
          tid,
          start,
          end,
          label,
          sampled,
          row: top + open.length,
          first: leaf,
          matches: false,
          certainty: 0,
        };
        open.push(frame);
        items.push(frame);
      }
      let matches = Boolean(leaf.matches);
      let isShown = sampled ? matches || !onlyMatches : !leaf.isHidden;
      const height = sampled || leaf.isHidden ? 0 : 1;
      if (!sampled) {
        leaf.row = top + steps.length;
        items.push(leaf);
        if (isShown) shown.add(leaf);
        if (children.has(leaf) || runsPython(leaf.label.kind)) {
          const inside = place(leaf, leaf.row + height);
          [matches, isShown] = [matches || inside[0], isShown || inside[1]];
        }
      }
      for (const frame of open) {
        frame.end = Math.max(frame.end, leaf.end);
        frame.matches ||= matches;
        if (isShown) shown.add(frame);
        frame.certainty += (leaf.count === 1 ? 1 : -1) * (leaf.end - leaf.start);
      }
      anyMatches ||= matches;
      anyShown ||= isShown;
      if (isShown) rows = Math.max(rows, top + steps.length + height);
    }
    return [anyMatches, anyShown];
  }

  place(null, 0);
  return { items: items.filter((item) => shown.has(item)), rows };
}

/**
 * @param {Frame | undefined} frame
 * @param {Label} label
 * @param {Span | Sample} leaf
 * @param {number} longHole
 */
const continues = (frame, label, leaf, longHole) =>
  frame?.label === label &&
  frame.sampled === (leaf.type === "sample") &&
  leaf.start - frame.end <= (frame.sampled ? 0 : longHole);

/**
 * @param {Label[]} outer
 * @param {Label[]} inner
 */
function beyond(outer, inner) {
  let shared = 0;
  while (shared < outer.length && outer[shared] === inner[shared]) shared++;
  return inner.slice(shared);
}

/**
 * Finds a span's parent by time, since a parent may be merged, filtered out or lost.
 * @param {Span[]} spans
 * @returns {(span: Span) => Span | null}
 */
function parentFinder(spans) {
  /** @type {Span[][]} */
  const lanes = [];
  for (const span of spans) {
    if (span.label.kind !== "error") (lanes[span.depth] ??= []).push(span);
  }
  lanes.forEach((lane) => lane.sort((a, b) => a.start - b.start));
  return (span) => {
    const middle = (span.start + span.end) / 2;
    for (let depth = span.depth - 1; depth >= 0; depth--) {
      const lane = lanes[depth] ?? [];
      const at = firstEndingAfter(lane, middle);
      if (lane[at]?.start <= middle) return lane[at];
      if (lane[at - 1]?.end >= span.start) return lane[at - 1];
      if (lane[at]?.start <= span.end) return lane[at];
    }
    return null;
  };
}

/**
 * @param {Span[]} spans
 * @param {Span | null} parent
 * @param {Sample[]} samples
 * @param {number} longHole
 */
function* withSamples(spans, parent, samples, longHole) {
  let from = parent?.start ?? -Infinity;
  for (const span of [...spans, null]) {
    const until = span?.start ?? parent?.end ?? Infinity;
    if (until - from > longHole) {
      for (let at = firstEndingAfter(samples, from); samples[at]?.start < until; at++) {
        const { start, end } = samples[at];
        yield { ...samples[at], start: Math.max(start, from), end: Math.min(end, until) };
      }
    }
    if (!span) return;
    yield span;
    from = Math.max(from, span.end);
  }
}

/**
 * The index of the first range that ends after `time`. The ranges are sorted and do not overlap.
 * @param {Interval[]} ranges
 * @param {number} time
 */
export function firstEndingAfter(ranges, time) {
  let [low, high] = [0, ranges.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (ranges[middle].end > time) high = middle;
    else low = middle + 1;
  }
  return low;
}
