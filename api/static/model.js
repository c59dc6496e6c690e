// The server's answers as the page uses them.
// Unix nanoseconds do not fit a double, so every time here counts from the recording's `origin`.

import { baseName, printable } from "./format.js";

const STATUS_FLAGS = [
  [4, "open"],
  [2, "inferred"],
  [1, "raised"],
];

export const processKey = ({ recording, pid }) => `${recording}/${pid}`;
export const trackKey = ({ recording, pid, tid }) => `${recording}/${pid}/${tid}`;
export const isError = (item) => item.label?.kind === "error";

export function readOverview(answer) {
  const processes = new Map(
    answer.summary.processes.map((p) => [processKey(p), { ...p, tracks: [] }]),
  );
  for (const track of answer.tracks) {
    const key = processKey(track);
    if (!processes.has(key)) {
      processes.set(key, { recording: track.recording, pid: track.pid, rank: null, tracks: [] });
    }
    processes.get(key).tracks.push(track);
  }
  const { coverage } = answer.summary;
  return {
    origin: BigInt(answer.origin_ns),
    duration: Math.max(answer.duration_ns, 1e3),
    summary: answer.summary,
    processes: [...processes.values()],
    windows: answer.windows.map(([start, end]) => ({ start, end })),
    mostlyGaps: coverage !== null && coverage < 0.5 && answer.windows.length > 0,
  };
}

export function readPicture(answer, origin) {
  const base = Number(BigInt(answer.start_ns) - origin);
  const labels = answer.labels.map(readLabel);
  const tracks = new Map();
  for (const track of answer.tracks) {
    const { recording, tid } = track;
    const spans = track.spans.map(([depth, start, end, count, busy, flags, id, label]) => ({
      type: "span",
      recording,
      tid,
      depth,
      count,
      busy,
      id,
      start: base + start,
      end: base + end,
      label: labels[label],
      status: STATUS_FLAGS.find(([flag]) => flags & flag)?.[1] ?? "ok",
    }));
    const samples = track.samples.map(([start, end, state, label, stackId]) => ({
      type: "sample",
      recording,
      tid,
      state,
      stackId,
      start: base + start,
      end: base + end,
      label: labels[label] ?? null,
    }));
    tracks.set(trackKey(track), { spans, samples, lines: joinByLine(samples) });
  }
  const gaps = new Map();
  for (const gap of answer.gaps) {
    if (!gaps.has(processKey(gap))) gaps.set(processKey(gap), []);
    gaps
      .get(processKey(gap))
      .push({ ...gap, type: "gap", start: base + gap.start, end: base + gap.end });
  }
  return { tracks, gaps, complete: answer.complete };
}

function readLabel({ kind, name, source }) {
  const text = printable(kind === "line" ? `${baseName(name)}  ${source ?? ""}` : name);
  // For narrow boxes: without the file, or without the namespace.
  const shortText = text.replace(kind === "line" ? /^.*?(?=:\d+ )/ : /^(\w+::)+/, "");
  return { kind, name, source, text, shortText };
}

// Runs of samples on one line, whatever their state.
function joinByLine(samples) {
  const lines = [];
  for (const sample of samples.filter(({ label }) => label)) {
    const last = lines.at(-1);
    if (last?.label === sample.label && sample.start <= last.end) last.end = sample.end;
    else lines.push({ ...sample, type: "line" });
  }
  return lines;
}

export function isSame(a, b) {
  if (!a || !b || a.type !== b.type || a.recording !== b.recording) return false;
  if (a.type === "span") return a.id === b.id && a.count === b.count;
  return a.start === b.start && a.tid === b.tid && a.pid === b.pid;
}
