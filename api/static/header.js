// The bar above the timeline: what this is, how far to trust it, and the buttons.

import { byId, element, fill } from "./dom.js";
import { bytes, count, duration, percent, plural, printable } from "./format.js";
import { hint } from "./hint.js";
import { clockTime } from "./status.js";

/**
 * @param {State} state
 * @param {() => void} toggleTheme
 */
export function connectHeader(state, toggleTheme) {
  /** @param {() => void} action */
  const whenLoaded = (action) => () => state.overview && action();
  byId("previous").onclick = whenLoaded(
    () => state.stepWindow(-1) || hint("There is no earlier traced window."),
  );
  byId("next").onclick = whenLoaded(
    () => state.stepWindow(1) || hint("There is no later traced window."),
  );
  byId("follow").onclick = whenLoaded(() => state.toggleFollowing());
  byId("fit").onclick = whenLoaded(() => state.showAll());
  byId("theme").onclick = toggleTheme;
  const picker = byId("recordings");
  picker.onchange = () => {
    state.choose(picker.value.split(",").map(Number));
    picker.blur();
  };
  state.on(["recordings", "shown"], () => state.shown && showRecordings(state, state.shown));
  state.on(["shown", "loggedIn", "hasTargets"], () => {
    const isEmpty = state.shown?.length === 0;
    byId("login").hidden = state.loggedIn;
    byId("empty").hidden = !state.loggedIn || !isEmpty;
    document.body.classList.toggle("vacant", !state.loggedIn || isEmpty);
    document.body.classList.toggle("daemon", state.loggedIn && state.hasTargets);
    if (isEmpty && state.hasTargets) state.set({ tab: "targets" });
  });
  state.on(
    ["overview"],
    whenLoaded(() => showFigures(state.loaded.summary)),
  );
  state.on(
    ["overview", "picture"],
    whenLoaded(() => showNotes(state)),
  );
  state.on(
    ["overview", "view", "following"],
    whenLoaded(() => showControls(state)),
  );
  state.on(["problem"], () => {
    byId("problem").hidden = !state.problem;
    fill(byId("problem"), state.problem);
  });
}

/** @param {Api["RecordingEntry"]} entry */
function titleOf({ name, state, snapshot }) {
  if (!snapshot) return state === "finished" ? name : `${name} (${state})`;
  const length = snapshot.is_growing ? "growing" : duration(snapshot.length_ns);
  return `${name} (snapshot, ${clockTime(snapshot.taken_ns)}, ${length})`;
}

/**
 * @param {State} state
 * @param {number[]} shown
 */
function showRecordings({ recordings, hasTargets }, shown) {
  const picker = byId("recordings");
  const several = recordings.length > 1;
  const entries = recordings.map((entry) => [String(entry.id), titleOf(entry)]);
  const readable = recordings.filter(({ state }) => state !== "unreadable").map(({ id }) => id);
  if (hasTargets) entries.reverse();
  if (readable.length > 1) entries.unshift([String(readable), "All recordings"]);
  if (!entries.some(([ids]) => ids === String(shown))) {
    entries.unshift([String(shown), plural(shown.length, "recording")]);
  }
  // Filling it anew would close it under the pointer.
  if (picker.dataset.entries !== JSON.stringify(entries)) {
    picker.dataset.entries = JSON.stringify(entries);
    fill(
      picker,
      entries.map(([value, text]) => Object.assign(element("option", text), { value })),
    );
  }
  Object.assign(picker, { value: String(shown), hidden: !several });
  const name = shown.length === 1 && recordings.find(({ id }) => id === shown[0])?.name;
  fill(byId("title"), !several && name);
  document.title = name ? `${printable(name)} · tracer` : "tracer";
}

/**
 * @param {Api["Summary"]["steps"]} steps
 * @returns {[name: string, value: string, title: string][]}
 */
function stepFigures(steps) {
  if (!steps) return [];
  const { marker, marker_place: place, per_second: rate } = steps;
  const which = steps.includes_tracing
    ? "including the cost of tracing"
    : `without the ${count(steps.slowed)} that tracing slowed`;
  const marked = `${plural(steps.steps, "step")} marked by ${marker}${place ? ` at ${place}` : ""}`;
  const title = printable(`${marked}, ${which}`);
  return [
    ["steps/s", rate ? count(Number(rate.toPrecision(3))) : "unknown", title],
    ["p50", duration(steps.p50_ns), title],
    ["p99", duration(steps.p99_ns), title],
  ];
}

/**
 * Of the worst GPU, with all of them in the tooltip. What NVML did not tell has no figure.
 * @param {Api["Summary"]} summary
 * @returns {[name: string, value: string, title: string, alarming?: boolean][]}
 */
function gpuFigures({ gpus = [] }) {
  /**
   * @param {string} name
   * @param {(gpu: Api["GpuSummary"]) => number | null} valueOf
   * @param {(...values: number[]) => number} worstOf
   * @param {(gpu: Api["GpuSummary"]) => string} remark
   * @returns {[name: string, value: string, title: string, alarming?: boolean][]}
   */
  const figure = (name, valueOf, worstOf, format = percent, remark = () => "") => {
    const known = gpus.filter((gpu) => valueOf(gpu) !== null);
    const lines = known.map((gpu) =>
      printable(`GPU ${gpu.gpu} of ${gpu.host}: ${format(valueOf(gpu) ?? 0)}${remark(gpu)}`),
    );
    const worst = worstOf(...known.map((gpu) => valueOf(gpu) ?? 0));
    return known.length ? [[name, format(worst), lines.join("\n")]] : [];
  };
  /** @param {Api["GpuSummary"]} gpu */
  const capacity = (gpu) => (gpu.total_bytes ? ` of ${bytes(gpu.total_bytes)}, at most` : "");
  /** @param {Api["GpuSummary"]} gpu */
  const reasons = (gpu) => ` of the time ${Object.keys(gpu.throttled_by ?? {}).join(", ")}`;
  /** @param {number | null} number */
  const size = (number) => bytes(number ?? 0);
  return [
    ...figure("GPU use", (gpu) => gpu.utilization, Math.min),
    ...figure("GPU memory", (gpu) => gpu.peak_used_bytes, Math.max, size, capacity),
    ...figure("throttled", (gpu) => gpu.throttled_share || null, Math.max, percent, reasons),
  ];
}

/** @param {Api["Summary"]} summary */
function showFigures(summary) {
  const lost = summary.lost_events;
  /** @type {[name: string, value: string, title: string, alarming?: boolean][]} */
  const figures = [
    ...stepFigures(summary.steps),
    ...gpuFigures(summary),
    ["spans", count(summary.spans), "Spans in the recording"],
    ["coverage", percent(summary.coverage), "The share of time in which every call was traced"],
    ["est. overhead", percent(summary.overhead_ratio), "Estimated slowdown of the worst process"],
    [
      "lost events",
      lost === null ? "unknown" : count(lost),
      "Events that the tracer missed",
      Boolean(lost),
    ],
  ];
  fill(
    byId("figures"),
    figures.map(([name, value, title, alarming]) =>
      Object.assign(
        element(alarming ? "div.alarming" : "div", element("dt", name), element("dd", value)),
        { title },
      ),
    ),
  );
}

/** @param {State} state */
function showNotes({ loaded: { summary }, picture }) {
  const counters = Object.entries(summary.counters)
    .filter(([name]) => !name.endsWith("_pauses")) // a note tells of each in words
    .map(([name, value]) => `${count(value)} ${name.replaceAll("_", " ")}`);
  const notes = [
    ...summary.warnings,
    ...summary.notes,
    summary.queue_wait_ns &&
      `Launches waited ${duration(summary.queue_wait_ns)} for the GPU, whose queue was full. ` +
        "The tables do not charge that time to their lines.",
    counters.length && `Counted: ${counters.join("; ")}`,
    picture?.complete === false && "This view holds too much to draw all of it. Zoom in.",
  ].filter(Boolean);
  fill(
    byId("notes"),
    notes.map((note) => element("li", note)),
  );
  byId("notes").hidden = !notes.length;
}

/** @param {State} state */
function showControls(state) {
  const { windows, summary, mostlyGaps } = state.loaded;
  const { duration: whole, readShare } = state.loaded;
  const index = state.windowIndex;
  const inView = `${duration(Math.min(state.length, whole))} of ${duration(whole)}`;
  fill(byId("in-view"), inView, readShare < 1 && element("div", `reading… ${percent(readShare)}`));
  // Even a single window needs a way back to it.
  byId("windows").hidden =
    readShare < 1 || !windows.length || (windows.length < 2 && !mostlyGaps && index >= 0);
  const total = count(windows.length);
  fill(
    byId("window-number"),
    index < 0 ? plural(windows.length, "traced window") : `window ${count(index + 1)} of ${total}`,
  );
  byId("follow").hidden = !summary.live;
  fill(byId("follow"), state.following ? "Pause" : "Follow");
  byId("follow").setAttribute("aria-pressed", String(state.following));
}
