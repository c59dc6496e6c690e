// The server's answers as the page uses them.
// Unix nanoseconds do not fit a double, so every time here counts from the recording's `origin`.

import { baseName, printable } from "./format.js";
import { firstEndingAfter, nest } from "./nest.js";

/** @typedef {Api["StreamTimeline"] | Api["TrackTimeline"]} AnyPicture */
/** @typedef {AnyPicture & TrackId & Partial<Api["TrackTimeline"]>} TrackRows */

/** @type {[number, Span["status"]][]} */
const STATUS_FLAGS = [
  [4, "open"],
  [2, "inferred"],
  [1, "raised"],
];
const IDLE_SHARE = 0.02; // a thread without spans is idle if it works no more than this

/** @param {ProcessId} process */
export const processKey = ({ recording, pid }) => `${recording}/${pid}`;
/** @param {TrackId} track */
export function trackKey(track) {
  const device = track.device === undefined ? "" : `d${track.device}`;
  return `${processKey(track)}/${device}${track.stream === undefined ? track.tid : `s${track.stream}`}`;
}
/** @param {Api["DeviceLane"]} lane */
export const deviceTrack = (lane) => ({ ...lane, stream: lane.stream ?? "" });
/** @param {Item} item */
export const isError = (item) => item.label?.kind === "error";

/** @param {Api["Overview"]} answer */
export function readOverview(answer) {
  /** @type {Map<string, Process>} */
  const processes = new Map(
    answer.summary.processes.map((p) => [processKey(p), { ...p, tracks: [] }]),
  );
  /** @type {(TrackId & Partial<Api["Track"]>)[]} */
  const tracks = [...answer.tracks, ...answer.streams, ...answer.devices.map(deviceTrack)];
  for (const track of tracks) {
    const { recording, pid } = track;
    const process = processes.get(processKey(track)) ?? { recording, pid, rank: null, tracks: [] };
    processes.set(processKey(track), process);
    const states = track.states_ns ?? {};
    const sampled = Object.values(states).reduce((sum, ns) => sum + ns, 0);
    const busy = ["running", "gil", "device", "queue"].reduce((ns, s) => ns + (states[s] ?? 0), 0);
    const isQuiet = busy <= IDLE_SHARE * sampled;
    const isIdle = track.lanes === 0 && track.tid !== track.pid && isQuiet;
    const ran = sampled && !states.unknown ? (states.running ?? 0) / sampled : null;
    // Streams come right after the threads that call them.
    const order = track.stream !== undefined ? 1 : track.lanes || track.tid === track.pid ? 0 : 2;
    // GPUs come first: they are a row each, and would be out of sight below a deep thread.
    process.tracks.push({ ...track, isIdle, ran, order: track.device === undefined ? order : -1 });
  }
  for (const { tracks } of processes.values()) tracks.sort((a, b) => a.order - b.order);
  const { coverage } = answer.summary;
  /** @param {[number, number]} pair */
  const asRange = ([start, end]) => ({ start, end });
  return {
    origin: BigInt(answer.origin_ns),
    duration: Math.max(answer.duration_ns, 1e3),
    summary: answer.summary,
    statuses: answer.statuses,
    isGrowing: answer.summary.live || answer.statuses.some((each) => each.snapshot?.is_growing),
    processes: [...processes.values()].sort((a, b) => (a.rank ?? 1e9) - (b.rank ?? 1e9)),
    windows: answer.windows.map(asRange),
    mostlyGaps: coverage !== null && coverage < 0.5 && answer.windows.length > 0,
    typical: answer.typical && asRange(answer.typical),
    step: answer.step,
    kinds: answer.kinds,
    hasDevices: answer.devices.length > 0,
    density: answer.density,
    readShare: answer.read_share,
  };
}

/**
 * `visible` is the same view with only what the filters let through, and `found` with only what is
 * selected. Either may be null. Lines and modules get their extent from the whole `answer`.
 * @param {Api["Timeline"]} answer
 * @param {Api["Timeline"] | null} visible
 * @param {Api["Timeline"] | null} found
 * @param {bigint} origin
 * @param {Interval} covers The time that it tells of.
 */
export function readPicture(answer, visible, found, origin, covers) {
  const base = Number(BigInt(answer.start_ns) - origin);
  /** @type {Map<string, Label>} */
  const known = new Map(); // boxes join by the identity of their labels
  const [whole, filtered] = [readLabels(answer, known), visible && readLabels(visible, known)];
  const [shown, matching] = [visible, found].map(
    (each) =>
      new Map([...(each?.tracks ?? []), ...(each?.streams ?? [])].map((t) => [trackKey(t), t])),
  );
  /** @type {Map<string, TrackContent>} */
  const tracks = new Map();
  for (const track of [...answer.tracks, ...answer.streams]) {
    const key = trackKey(track);
    let spans = readSpans(track, base, ...whole);
    if (filtered) {
      const kept = shown.get(key) ?? { ...track, spans: [] };
      const isKept = isAmong(kept.spans, base);
      const hidden = spans.filter((span) => !isKept(span)).map((s) => ({ ...s, isHidden: true }));
      spans = [...readSpans(kept, base, ...filtered), ...hidden];
    }
    const samples = readSamples(track, base, ...whole);
    if (found) {
      const isFound = isAmong(matching.get(key)?.spans ?? [], base);
      for (const span of spans) span.matches = isFound(span);
      markSamples(samples, matching.get(key), base);
    }
    const onlyMatches = found !== null && visible === found;
    tracks.set(key, { samples, ...nest(spans, samples, answer.resolution_ns, onlyMatches) });
  }
  const gaps = Map.groupBy(
    answer.gaps.map((gap) => ({
      ...gap,
      type: /** @type {const} */ ("gap"),
      start: base + gap.start,
      end: base + gap.end,
    })),
    processKey,
  );
  return { tracks, gaps, covers, complete: answer.complete, isSearched: Boolean(found) };
}

/**
 * @param {Api["Timeline"]} answer
 * @param {Map<string, Label>} known
 * @returns {[labels: Label[], paths: Label[][]]}
 */
function readLabels(answer, known) {
  const labels = answer.labels.map((raw) => {
    const key = JSON.stringify(raw);
    const label = known.get(key) ?? readLabel(raw);
    known.set(key, label);
    return label;
  });
  /** @type {Label[][]} */
  const paths = [];
  for (const [parent, label] of answer.steps) paths.push([...(paths[parent] ?? []), labels[label]]);
  return [labels, paths];
}

/**
 * @param {TrackRows} track
 * @param {number} base
 * @param {Label[]} labels
 * @param {Label[][]} paths
 * @returns {Span[]}
 */
function readSpans(track, base, labels, paths) {
  const { recording, pid, tid, stream } = track;
  const links = new Map(track.links);
  return track.spans.map(([depth, start, end, count, busy, flags, id, label], at) => ({
    type: "span",
    recording,
    pid,
    tid,
    stream,
    depth,
    count,
    busy,
    id,
    link: links.get(id),
    start: base + start,
    end: base + end,
    label: labels[label],
    path: paths[track.span_steps?.[at] ?? -1] ?? [],
    status: STATUS_FLAGS.find(([flag]) => flags & flag)?.[1] ?? "ok",
    matches: false,
    row: 0,
  }));
}

/**
 * @param {TrackRows} track
 * @param {number} base
 * @param {Label[]} labels
 * @param {Label[][]} paths
 * @returns {Sample[]}
 */
function readSamples(
  { recording, pid, tid, samples = [], sample_steps: steps = [] },
  base,
  labels,
  paths,
) {
  return samples.map(([start, end, state, label, stackId], at) => ({
    type: "sample",
    recording,
    pid,
    tid,
    state,
    stackId,
    start: base + start,
    end: base + end,
    label: label === null ? null : labels[label],
    path: paths[steps[at]] ?? [],
  }));
}

/**
 * @param {Sample[]} samples
 * @param {TrackRows | undefined} found
 * @param {number} base
 */
function markSamples(samples, found, base) {
  const runs = (found?.samples ?? []).map(([start, end, , , stackId]) => ({
    start: base + start,
    end: base + end,
    stackId,
  }));
  const byStack = Map.groupBy(runs, ({ stackId }) => stackId);
  for (const sample of runs.length ? samples : []) {
    const own = byStack.get(sample.stackId) ?? [];
    sample.matches = own[firstEndingAfter(own, sample.start)]?.start < sample.end;
  }
}

/**
 * Tells whether a span, or any of those merged into it, is among these rows.
 * @param {TrackRows["spans"]} rows
 * @param {number} base
 */
function isAmong(rows, base) {
  const found = rows.map(([depth, start, end, , , , id]) => ({
    depth,
    id,
    start: base + start,
    end: base + end,
  }));
  const ids = new Set(found.map(({ id }) => id));
  const byDepth = Map.groupBy(
    found.sort((a, b) => a.start - b.start),
    ({ depth }) => depth,
  );
  return (/** @type {Span} */ span) => {
    const lane = span.count > 1 ? (byDepth.get(span.depth) ?? []) : [];
    return ids.has(span.id) || lane[firstEndingAfter(lane, span.start)]?.start < span.end;
  };
}

/**
 * `texts` are ever shorter ways to put it, for ever narrower boxes.
 * @param {RawLabel} label
 * @returns {Label}
 */
export function readLabel(label) {
  const { kind, name, source, short } = label;
  let texts = [name, short ?? name.replace(/^(\w+::)+/, "")];
  if (kind === "line") {
    const [place, code] = [baseName(name), source || label.function];
    texts = [`${place}  ${code}`, `${place.replace(/^.*:/, "")}  ${code}`];
  } else if (kind === "module") {
    const leaf = name.match(/[^.]*(\.\d+)*$/)?.[0] ?? name;
    texts = source && source !== name ? [`${name}  ${source}`, `${leaf}  ${source}`, leaf] : [name];
  }
  return { ...label, texts: texts.map(printable) };
}

/**
 * @param {Label} label
 * @returns {Place}
 */
export function placeOf({ name }) {
  const [, file, line] = name.match(/^(.*):(\d+|\?)$/s) ?? ["", name];
  return { file, line: Number(line) || null };
}

/**
 * @param {Selected | null} a
 * @param {Selected | null} b
 */
export function isSame(a, b) {
  if (!a || !b || a.type !== b.type || a.recording !== b.recording) return false;
  if (a.type === "span") return a.id === b.id && a.count === b.count;
  return a.start === b.start && trackKey(a) === trackKey(b) && a.row === b.row;
}
