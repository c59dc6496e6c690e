// The memory track above the timeline, and the tab of what is live at a moment in it.

import { get, oneAtATime } from "./client.js";
import { rowLink } from "./details.js";
import { byId, element, fill, heading, prepare, titled } from "./dom.js";
import { bytes, instant } from "./format.js";
import { GUTTER } from "./scene.js";
import { colours } from "./theme.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

const HEIGHT = 54;
const [TOP, FLOOR] = [5, 51];
const MIN_SPREAD = 0.01; // of a size, so that noise does not look like growth

/** @typedef {{ name: string, times: number[], sizes: number[] }} Curve */

/** @typedef {{ holders: Api["MemoryHolder"][], chosen: Api["MemoryHolder"] }} Holders */

/** @type {Holders & { curves: Curve[], view: Interval } | null} */
let track = null;

/** @param {Api["MemoryHolder"]} holder */
const spell = ({ recording, pid, device }) => JSON.stringify({ recording, pid, device });

/** @param {State["memoryOf"]} whose */
const asked = (whose) => ({
  of_recording: whose?.recording,
  of_pid: whose?.pid,
  device: whose?.device,
});

/**
 * The sizes at the bottom and at the top of the track. Tensors on the CPU have a scale of their
 * own, since a process is often many times their size.
 * @param {Curve[]} curves
 */
function scalesOf(curves) {
  /** @param {(name: string) => boolean} isWanted */
  const extremes = (isWanted) =>
    curves
      .flatMap((curve) => (isWanted(curve.name) ? curve.sizes : []))
      .reduce(([low, high], size) => [Math.min(low, size), Math.max(high, size)], [Infinity, 0]);
  const [lowest, highest] = extremes((name) => name === "resident");
  return {
    resident: [Math.min(lowest, highest * (1 - MIN_SPREAD)), highest],
    rest: [0, extremes((name) => name !== "resident")[1]],
  };
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {State} state
 * @param {Scene} scene
 */
export function drawMemory(canvas, state, scene) {
  const context = prepare(canvas, Math.max(scene.width - GUTTER, 0), HEIGHT);
  if (!track || !state.overview) return;
  const { accent, faint, found, text } = colours();
  const scales = scalesOf(track.curves);
  /** @param {number} time */
  const x = (time) => Math.min(Math.max(scene.x(time) - GUTTER, -10), scene.width);
  const [from, to] = [x(track.view.start), x(track.view.end)];
  Object.assign(context, { fillStyle: colours().rule, globalAlpha: 0.6 }); // what is not loaded
  context.fillRect(0, 0, Math.max(Math.floor(from), 0), HEIGHT);
  context.fillRect(Math.ceil(to), 0, scene.width, HEIGHT);
  context.globalAlpha = 1;
  for (const { name, times, sizes } of track.curves) {
    const [low, high] = name === "resident" ? scales.resident : scales.rest;
    /** @param {number} size */
    const y = (size) => FLOOR - ((FLOOR - TOP) * (size - low)) / (high - low || 1);
    context.beginPath();
    times.forEach((time, at) => {
      if (at && name !== "resident") context.lineTo(x(time), y(sizes[at - 1]));
      context.lineTo(x(time), y(sizes[at]));
    });
    if (name === "tensors") {
      const end = Math.max(x(times[times.length - 1]), x(times[0]) + 1);
      context.lineTo(end, y(sizes[sizes.length - 1]));
      context.lineTo(end, FLOOR);
      context.lineTo(x(times[0]), FLOOR);
      Object.assign(context, { fillStyle: accent, globalAlpha: 0.45 });
      context.fill();
      context.globalAlpha = 1;
    } else {
      Object.assign(context, { strokeStyle: name === "reserved" ? faint : text, lineWidth: 1.25 });
      context.stroke();
    }
  }
  context.fillStyle = found;
  if (state.moment !== null) context.fillRect(x(state.moment) - 1, 0, 2, HEIGHT);
}

/**
 * Each figure that is known at a time.
 * @param {number} time
 */
const figuresAt = (time) =>
  (track && track.view.start <= time && time <= track.view.end ? track.curves : []).flatMap(
    ({ name, times, sizes }) => {
      const at = times.findLastIndex((each) => each <= time);
      const hasEnded = name === "tensors" && time > times[times.length - 1];
      return at < 0 || hasEnded ? [] : [`${name} ${bytes(sizes[at])}`];
    },
  );

function showControls() {
  byId("memory-strip").hidden = !track;
  if (!track) return;
  const picker = byId("memory-of");
  const hasRecordings = track.holders.some(({ recording }) => recording);
  const entries = track.holders.map((holder) => {
    const who = holder.rank === null ? `pid ${holder.pid}` : `rank ${holder.rank}, ${holder.pid}`;
    const where = hasRecordings ? ` (${holder.recording})` : "";
    return [spell(holder), `${holder.device}, ${who}${where}`];
  });
  // Filling it anew would close it under the pointer.
  if (picker.dataset.entries !== JSON.stringify(entries)) {
    picker.dataset.entries = JSON.stringify(entries);
    fill(
      picker,
      entries.map(([value, words]) => Object.assign(element("option", words), { value })),
    );
  }
  Object.assign(picker, { value: spell(track.chosen), hidden: entries.length < 2 });
  const { resident, rest } = scalesOf(track.curves);
  const others = track.curves.some(({ name }) => name === "reserved") ? "reserved" : "tensors";
  fill(
    byId("memory-key"),
    entries.length < 2 && element("b", "Memory"),
    resident[1] > 0 && element("div", `resident up to ${bytes(resident[1])}`),
    rest[1] > 0 && element("div", `${others} up to ${bytes(rest[1])}`),
  );
}

/**
 * @param {State} state
 * @param {() => Scene} scene
 * @param {() => void} redraw
 */
export function connectMemory(state, scene, redraw) {
  const [canvas, picker] = [byId("memory-track"), byId("memory-of")];
  const load = oneAtATime(async () => {
    const { overview, view, shown } = state;
    if (overview) {
      const scope = state.scope(view);
      const buckets = Math.min(Math.max(canvas.clientWidth, 500), 4096);
      // The timeline's own requests tell the user when the server fails.
      const answer = await get("memory", { ...scope, ...asked(state.memoryOf), buckets }).catch(
        () => null,
      );
      if (!answer || shown !== state.shown) return;
      const start = Number(BigInt(scope.start_ns ?? 0) - overview.origin);
      const curves = answer.curves.map(({ name, offsets_ns: offsets, sizes }) => {
        return { name, sizes, times: offsets.map((offset) => start + offset) };
      });
      track = answer.chosen && { holders: answer.holders, chosen: answer.chosen, curves, view };
    } else {
      track = null;
    }
    if (state.hasMemory !== Boolean(track)) state.set({ hasMemory: Boolean(track) });
    showControls();
    redraw();
  });
  state.on(["overview", "memoryOf"], load);
  state.on(["view"], () => (state.hasMemory || load.busy) && load());
  state.on(["moment"], redraw);
  /** @param {MouseEvent} event */
  const timeOf = ({ offsetX }) => Math.round(scene().timeAt(offsetX + GUTTER));
  canvas.onpointermove = (event) => {
    const time = timeOf(event);
    const title = instant(time, state.length / 1000);
    showTooltip([title, ...figuresAt(time), "Click to see what is live."], event);
  };
  canvas.onpointerleave = hideTooltip;
  canvas.onclick = (event) =>
    state.set({ moment: timeOf(event), news: "memory", following: false });
  picker.onchange = () => {
    state.set({ memoryOf: JSON.parse(picker.value) });
    picker.blur();
  };
}

/** @type {Tab} */
export const memory = {
  name: "memory",
  title: "Memory",
  fields: ["moment", "memoryOf"],
  async render(state) {
    const { moment } = state;
    if (moment === null) return element("p", "Click a moment in the memory track.");
    const { recording, start_ns: time } = state.scope({ start: moment, end: moment });
    const figures = figuresAt(moment).filter((text) => !text.startsWith("tensors"));
    const live = await get("live-tensors", { recording, time_ns: time, ...asked(state.memoryOf) });
    const when = instant(moment, 1e5);
    if (live.since_ns === null) {
      const words = "Tensors were not followed at this moment. Click in a traced step, or record ";
      return element(
        "section",
        heading(`At ${when}`, figures.join(", ")),
        element("p", words, element("code", "--memory"), "."),
      );
    }
    const since = instant(Number(BigInt(live.since_ns) - state.loaded.origin), 1e5);
    const what = live.is_exact ? "tracing began" : `this traced window began, at ${since},`;
    /** @type {[number | null, ...Content[]][]} */
    const lines = live.lines.map((row) => [
      row.live_bytes,
      rowLink(row, state) ?? "no Python line",
      titled(element("code", row.source?.trim()), row.source),
    ]);
    return [
      element(
        "section.stacks",
        heading(`${bytes(live.live_bytes)} live at ${when}`, figures.join(", ")),
        element("p.faint", `Tensors from before ${what} are unknown.`),
        sizes(lines, live.live_bytes),
      ),
      element(
        "section",
        heading("Operators", null),
        sizes(
          live.operators.map((row) => [row.live_bytes, row.name ?? "no operator"]),
          live.live_bytes,
        ),
      ),
      live.modules.length > 0 &&
        element(
          "section",
          heading("Modules", null),
          sizes(
            live.modules.map((row) => [
              row.live_bytes,
              `${row.module ?? ""} (${row.module_class})`,
            ]),
            live.live_bytes,
          ),
        ),
    ];
  },
};

/**
 * @param {[number | null, ...Content[]][]} rows
 * @param {number} total
 */
function sizes(rows, total) {
  const cells = rows.map(([size, ...rest]) => {
    const cell = element("td.number", bytes(size ?? 0));
    cell.style.setProperty("--share", String((size ?? 0) / total));
    return element(
      "tr",
      cell,
      rest.map((part, at) => element(at ? "td.rest" : "td", part)),
    );
  });
  return element("table.grid", element("tbody", cells));
}
