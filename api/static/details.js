// The first tab: the selection in full, or else the hottest lines.

import { attributeFacts, nativeFrames } from "./attributes.js";
import { get, getLaunch, getSpan, getStack } from "./client.js";
import { isIdleTime, runMeaning, runTitle } from "./devices.js";
import { button, element, facts, heading, titled } from "./dom.js";
import {
  STATE_NAMES,
  STATUS_MEANINGS,
  baseName,
  duration,
  gapMeaning,
  gapTitle,
  instant,
  percent,
  plural,
  shortPath,
} from "./format.js";
import { isHostCall } from "./kinds.js";
import { placeOf } from "./model.js";
import { fieldsOfLabel, scopeWords, selectionOf } from "./selection.js";
import { frameLength } from "./tooltip.js";

const NO_SAMPLES = "No sample is selected. The table by line counts the spans.";
const DOUBTS = new Map([
  ["cut", "The stack was deeper: its outer frames are missing."],
  ["unreadable", "Some or all of the frames could not be read."],
]);
/** @type {WeakMap<object, Promise<Api["SpanDetails"]>>} */
const fetched = new WeakMap();

/** @type {Tab} */
export const details = {
  name: "details",
  title: "Details",
  fields: ["selected", "hottest"],
  selection: (state) => (state.selected ? {} : selectionOf(state)),
  async render(state) {
    const { selected } = state;
    if (!selected) return hottestPanel(state);
    if (selected.type === "span") return spanPanel(selected, state);
    if (selected.type === "run") return runPanel(selected, state);
    if (selected.type === "sample") return samplePanel(selected, state);
    return selected.type === "frame" ? framePanel(selected, state) : gapPanel(selected);
  },
};

/**
 * @param {SpanRef} item
 * @param {State} state
 */
function spanOf(item, state) {
  const span = fetched.get(item) ?? getSpan(state.recordingOf(item), item.id);
  fetched.set(item, span);
  return span;
}

/**
 * For the arrows, whichever tab is open.
 * @param {State} state
 */
export async function loadLinks(state) {
  const of = state.selected;
  const span = of?.type === "span" && (await spanOf(of, state).catch(() => null));
  if (!span || of !== state.selected) return;
  /** @param {Api["SpanDetails"] | Api["SpanPlace"]} place */
  const locate = (place) => ({ ...state.located(place), recording: of.recording });
  const [causes, effects] = [span.cause ? [locate(span.cause)] : [], span.effects.map(locate)];
  state.set({ links: { of, here: locate(span), causes, effects } });
}

/**
 * @param {SpanRef} item
 * @param {State} state
 */
async function spanPanel(item, state) {
  const span = await spanOf(item, state);
  const timed = span.status === "ok" || span.status === "raised";
  const length = duration(item.end - item.start);
  const [line, causingLine] = [span.stack, span.link_stack].map((stack) => ownLine(stack, state));
  const status = element("span.doubt", `${span.status}: ${STATUS_MEANINGS.get(span.status)}`);
  const took = timed
    ? `${length}, of which self ${duration(span.self_ns)}`
    : `unknown; drawn as ${length}`;
  /** @param {Api["SpanPlace"]} place */
  const goTo = (place) =>
    button(".link.span", place.name, () => state.goTo({ ...place, recording: item.recording }));
  const cause = [span.cause && goTo(span.cause), causingLine && element("div", causingLine)].filter(
    Boolean,
  );
  const causeTitle = span.kind === "backward" ? "Forward" : "Caused by";
  const { short_name: shortName } = span.attrs;
  const short = typeof shortName === "string" && shortName !== span.name ? shortName : null;
  const rank = span.rank === null ? "" : `, rank ${span.rank},`;
  const about = facts([
    line && ["Line", line],
    span.kind !== "error" && [isHostCall(span.kind) ? "Host time" : "Duration", took],
    span.kind !== "error" && span.status !== "ok" && ["Status", status],
    cause.length > 0 ? [causeTitle, cause] : span.kind === "backward" && [causeTitle, "not known"],
    span.effects.length > 0 && ["Leads to", span.effects.map(goTo)],
    ...attributeFacts(span),
    Boolean(short) && ["Full name", element("code", span.name)],
    ["Start", instant(item.start, 1)],
    ["Thread", `${span.tid} of process ${span.pid}${rank} on ${span.host}`],
  ]);
  return [
    element("section", titleWithSearch({ ...span, short }, state), about),
    element(
      "section.stacks",
      nativeSection(nativeFrames(span)),
      stackSection(span.stack, "Python stack", state),
      span.link_stack &&
        stackSection(
          span.link_stack,
          span.kind === "backward" ? "Forward stack" : causeTitle,
          state,
        ),
    ),
  ];
}

/**
 * @param {Run} run
 * @param {State} state
 */
async function runPanel(run, state) {
  const { launch, label, recording } = run;
  const time = launch && state.loaded.origin + BigInt(launch.time);
  const call =
    launch && (await getLaunch(state.recordingOf(run), launch.tid, String(time)).catch(() => null));
  const stack = call && (call.link_stack ?? call.stack);
  const line = ownLine(stack, state);
  const name = typeof call?.attrs.api === "string" ? call.attrs.api : call?.name;
  const goTo = call && button(".link.span", name, () => state.goTo({ ...call, recording }));
  const isIdle = isIdleTime(run);
  const about = facts([
    line && [isIdle ? "Next launch at" : "Line", line],
    [isIdle ? "Duration" : "GPU time", duration(run.end - run.start)],
    label.kind !== "lost" && [
      isIdle ? "Ended by" : "Launched by",
      goTo ?? (launch ? "a call that was not traced" : "not recorded"),
    ],
    !isIdle && launch && ["Queued for", duration(Math.max(run.start - launch.time, 0))],
    ...(call && !isIdle ? attributeFacts(call) : []),
    Boolean(label.short) &&
      label.short !== label.name && ["Full name", element("code", label.name)],
    ["Start", instant(run.start, 1)],
  ]);
  const title = heading(runTitle(run), isIdle ? "GPU" : label.kind);
  return [
    element("section", title, isIdle && element("p", runMeaning(run)), about),
    stack && element("section.stacks", stackSection(stack, "Python stack of the launch", state)),
  ];
}

/**
 * @param {RawLabel} label
 * @param {State} state
 * @param {Label[]} [path]
 */
function titleWithSearch(label, state, path = []) {
  const title = heading(
    label.kind === "line" ? baseName(label.name) : label.short || label.name,
    label.kind,
  );
  const picked = fieldsOfLabel(label, path);
  const findAll = () => {
    state.jump();
    state.set({ picked: picked ?? {}, query: "" });
  };
  if (picked) title.append(button(".link", "Find all", findAll));
  return title;
}

/**
 * @param {Place} place
 * @param {string} text
 * @param {State} state
 */
export const sourceLink = ({ file, line }, text, state) =>
  titled(
    button(".link.place", `${text}:${line ?? "?"}`, () => state.showSource(file, line)),
    file,
  );

/**
 * A link to the line of a report's row or a finding, if it has one.
 * @param {Partial<Pick<Api["Finding"], "file" | "line">>} row
 * @param {State} state
 */
export const rowLink = ({ file, line = null }, state) =>
  file ? sourceLink({ file, line }, baseName(file), state) : null;

/**
 * @param {Api["StackDetails"] | null} stack
 * @param {State} state
 */
function ownLine(stack, state) {
  const own = stack?.frames.find((frame) => frame.user);
  return own && [sourceLink(own, baseName(own.file), state), element("code", own.source?.trim())];
}

/** @param {ReturnType<typeof nativeFrames>} frames */
function nativeSection(frames) {
  const rows = frames.map(({ name, library, place }) =>
    element(
      "tr.native",
      titled(element("td", element("code", name)), name),
      element("td", library),
      titled(element("td.rest", element("code", place && baseName(place))), place),
    ),
  );
  return rows.length > 0 && [heading("Native frames", "innermost first"), element("table", rows)];
}

/**
 * @param {Sample} item
 * @param {State} state
 */
const sampledStack = async (item, state) =>
  item.stackId === null
    ? { frames: [], doubt: null }
    : getStack(state.recordingOf(item), item.stackId);

/**
 * @param {Sample} item
 * @param {State} state
 */
async function samplePanel(item, state) {
  const stack = await sampledStack(item, state);
  const about = facts([
    ["State", STATE_NAMES.get(item.state) ?? item.state],
    ["Duration", `about ${duration(item.end - item.start)}`],
    ["Start", `about ${instant(item.start, 1e6)}`],
    ["Thread", String(item.tid)],
  ]);
  const title = heading(item.label ? baseName(item.label.name) : "No Python line", "sampled");
  return [
    element("section", title, about),
    element("section.stacks", stackSection(stack, "Python stack at the first sample", state)),
  ];
}

/**
 * @param {Frame} item
 * @param {State} state
 */
async function framePanel(item, state) {
  const { label, first, sampled } = item;
  const stack =
    first.type === "sample" ? await sampledStack(first, state) : (await spanOf(first, state)).stack;
  const place = label.kind === "line" && placeOf(label);
  const about = facts([
    place && [
      "Line",
      [sourceLink(place, baseName(place.file), state), element("code", label.source)],
    ],
    place && ["Function", element("code", label.function)],
    label.kind === "module" && ["Class", element("code", label.source ?? "not known")],
    ["Extent", frameLength(item)],
    ["Thread", String(item.tid)],
  ]);
  const title = `Python stack at the first ${sampled ? "sample" : "span"}`;
  return [
    element("section", titleWithSearch(label, state, first.path), about),
    element("section.stacks", stackSection(stack, title, state)),
  ];
}

/** @param {Gap} gap */
async function gapPanel(gap) {
  return element(
    "section",
    heading(gapTitle(gap), gap.count > 1 ? plural(gap.count, "gap") : "gap"),
    element("p", `${gapMeaning(gap.reason)} Calls made in this time may be missing.`),
    facts([
      ["Duration", duration(gap.end - gap.start)],
      ["Start", instant(gap.start, 1e3)],
      ["Process", String(gap.pid)],
    ]),
  );
}

/** @param {State} state */
async function hottestPanel(state) {
  const isWhole = !state.range && !state.isSearching;
  const report = isWhole
    ? state.hottest
    : await get("hottest-lines", { ...selectionOf(state), limit: 25 });
  if (!report) return element("p.faint", "Working out the hottest lines…");
  const basis = report.ranked_by === "samples" ? "by sampled time" : "by time in operators";
  /** @param {Api["LineRow"]} row */
  const nowhere = (row) => (row.stack_doubt ? "(stack unreadable)" : "(no Python frame)");
  const rows = report.rows.map((row) =>
    element(
      "tr",
      element("td.number", row.share !== null && percent(row.share)),
      element("td", shareBar(row, report.rows[0].share)),
      element("td", rowLink(row, state) ?? nowhere(row)),
      element("td.code", element("code", row.source)),
      element("td.rest.faint", row.operators.map(({ name }) => name).join(", ")),
    ),
  );
  return element(
    "section",
    heading("Hottest lines", `${basis}, ${scopeWords(state)}`),
    rows.length
      ? element("table", rows)
      : element("p", isWhole ? "No Python line was seen at work." : NO_SAMPLES),
    Boolean(report.import_ns) &&
      element("p.faint", `Imports took ${duration(report.import_ns)}, and are in no share.`),
  );
}

/**
 * @param {Api["LineRow"]} row
 * @param {number | null} largest
 */
function shareBar(row, largest) {
  const parts = [...STATE_NAMES]
    .filter(([name]) => row.states_ns[name])
    .map(([name, words]) => {
      const share = row.states_ns[name] / row.sampled_ns;
      const part = titled(element(`i.${name}`), `${words}: ${percent(share)}`);
      part.style.flexGrow = String(share);
      return part;
    });
  const bar = element("div.bar", parts);
  bar.style.width = `${largest ? (140 * (row.share ?? 0)) / largest : 0}px`;
  return bar;
}

/**
 * @param {Api["StackDetails"]} stack
 * @param {string} title
 * @param {State} state
 */
function stackSection({ frames, doubt }, title, state) {
  const rows = frames.map((frame) =>
    element(
      frame.user ? "tr.own" : "tr.library",
      element("td", sourceLink(frame, (frame.user ? baseName : shortPath)(frame.file), state)),
      element("td", frame.function),
      element("td.rest", element("code", frame.source?.trim())),
    ),
  );
  return [
    heading(title, "innermost first"),
    doubt && element("p.doubt", DOUBTS.get(doubt) ?? doubt),
    rows.length
      ? element("table", rows)
      : !doubt && element("p", "The thread had no Python frames."),
  ];
}
