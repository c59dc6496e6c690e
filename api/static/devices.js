// The GPUs' lanes: what each stream ran in device time, and when the device stood idle.

import { hatching, write } from "./brush.js";
import { duration, percent, plural } from "./format.js";
import { deviceTrack, readLabel, trackKey } from "./model.js";
import { firstEndingAfter } from "./nest.js";
import { colours } from "./theme.js";

const MIN_LABELLED = 23;
/** What is drawn in a device's own lane: a title, and what it means. */
const IDLE = new Map([
  ["late", ["idle: the host was late", "The next work had not been launched yet."]],
  ["queued", ["idle: work was queued", "The next work had been launched, and had not begun."]],
  ["idle", ["idle", "The next work has no launch record."]],
  ["lost", ["unknown", "Records of this time may be missing, so the GPU may have been busy."]],
]);

/**
 * `found` has the runs that are selected, during a search.
 * @param {Api["DeviceTimeline"] | null} answer
 * @param {Api["DeviceTimeline"] | null} found
 * @param {boolean} onlyMatches
 * @param {bigint} origin
 * @param {string} query
 */
export function readDevices(answer, found, onlyMatches, origin, query) {
  const text = query.toLowerCase();
  const [lanes, matched] = [answer, found].map((each) => new Map(readLanes(each, origin)));
  for (const [key, lane] of found ? lanes : []) {
    const matches = matched.get(key)?.items ?? [];
    if (onlyMatches && !lane.items.some(isIdleTime)) lane.items = matches;
    const starts = new Set(matches.map(({ start }) => start));
    for (const run of lane.items) {
      const isNear = matches[firstEndingAfter(matches, run.start + 1)]?.start < run.end;
      run.matches = isIdleTime(run)
        ? text !== "" && run.label.kind !== "lost" && runTitle(run).includes(text)
        : starts.has(run.start) || (run.count > 1 && isNear);
    }
  }
  return lanes;
}

/**
 * @param {Api["DeviceTimeline"] | null} answer
 * @param {bigint} origin
 * @returns {[string, { samples: Sample[], items: Run[], rows: number }][]}
 */
function readLanes(answer, origin) {
  if (!answer) return [];
  const base = Number(BigInt(answer.start_ns) - origin);
  const labels = answer.labels.map(readLabel);
  return answer.lanes.map(({ runs, ...lane }) => {
    /** @type {Run[]} */
    const items = runs.map(([start, end, count, busy, label, tid, launch]) => ({
      ...deviceTrack(lane),
      type: "run",
      start: base + start,
      end: base + end,
      count,
      busy,
      depth: 0,
      row: 0,
      label: labels[label],
      launch: tid === null || launch === null ? null : { tid, time: base + launch },
    }));
    return [trackKey(deviceTrack(lane)), { samples: [], items, rows: 1 }];
  });
}

/** @param {Run} run */
export const isIdleTime = (run) => IDLE.has(run.label.kind);

/** @param {Run} run */
export const runTitle = ({ label }) => IDLE.get(label.kind)?.[0] ?? (label.short || label.name);

/** @param {Run} run */
export const runMeaning = ({ label }) => IDLE.get(label.kind)?.[1];

/**
 * For the tooltip.
 * @param {Run} run
 */
export function describeRun(run) {
  const length = duration(run.end - run.start);
  if (run.count === 1) {
    const time = isIdleTime(run) ? length : `${length} of GPU time · ${run.label.kind}`;
    return [runTitle(run), time, runMeaning(run)];
  }
  const share = percent(Math.min(1, run.busy / Math.max(run.end - run.start, 1)));
  return [
    `${plural(run.count, isIdleTime(run) ? "pause" : "run")}, ${share} of ${length}`,
    `The longest is ${runTitle(run)}.`,
    "Click to zoom in.",
  ];
}

/**
 * Runs that are merged are as solid as they are dense.
 * @param {Context} context
 * @param {Rectangle} box
 * @param {Run} run
 * @param {number} pixelsPerNs
 */
export function paintRun(context, { x, y, width, height }, run, pixelsPerNs) {
  const { warning, faint, danger, ink, text } = colours();
  const [kind, opacity] = [run.label.kind, context.globalAlpha];
  // A box is at least a pixel wide, however short its time.
  const density = Math.min(1, (run.busy * pixelsPerNs) / width);
  if (isIdleTime(run)) {
    context.globalAlpha *= 0.55 * density;
    context.fillStyle = kind === "late" ? warning : faint;
    if (kind === "lost") context.fillStyle = hatching(context, danger);
  } else {
    context.globalAlpha *= 0.55 + 0.45 * density;
    context.fillStyle = colours().of(run.label);
  }
  context.fillRect(x, y, width > 6 && run.count === 1 ? width - 0.75 : width, height);
  context.globalAlpha = opacity;
  if (run.count > 1 || width < MIN_LABELLED) return;
  const texts = isIdleTime(run) ? [runTitle(run), runTitle(run).split(":")[0]] : run.label.texts;
  write(context, texts, x + 4, y + height / 2, width - 7, isIdleTime(run) ? text : ink);
}
