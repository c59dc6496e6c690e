// The panel below the timeline: the selection in full, or else the hottest lines.

import { attributeFacts, nativeFrames } from "./attributes.js";
import { get } from "./client.js";
import { byId, element, fill } from "./dom.js";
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
} from "./format.js";

const DOUBTS = new Map([
  ["cut", "The stack was deeper: its outer frames are missing."],
  ["unreadable", "Some or all of the frames could not be read."],
]);
const PANELS = { span: spanPanel, gap: gapPanel, sample: samplePanel, line: samplePanel };

export async function showDetails(state) {
  const { selected } = state;
  const content = selected
    ? await PANELS[selected.type](selected, state).catch((error) =>
        element("p.doubt", error.message),
      )
    : hottestPanel(state.hottest);
  if (selected === state.selected) fill(byId("details"), content);
}

async function spanPanel(item, state) {
  const span = await get(`recordings/${state.recordingOf(item)}/spans/${item.id}`);
  const timed = span.status === "ok" || span.status === "raised";
  const length = duration(item.end - item.start);
  const [line, forwardLine] = [span.stack, span.link_stack].map(ownLine);
  const status = element(
    span.status === "ok" ? "span" : "span.doubt",
    span.status,
    STATUS_MEANINGS.has(span.status) && `: ${STATUS_MEANINGS.get(span.status)}`,
  );
  const took = timed
    ? `${length}, of which self ${duration(span.self_ns)}`
    : `unknown; drawn as ${length}`;
  const forward = [forwardLine, span.link !== null && linkButton(span.link, item, state)];
  const lasts = span.kind !== "error";
  const about = facts([
    line && ["Line", line],
    span.kind === "backward" && ["Forward", forward.some(Boolean) ? forward : "not known"],
    ...attributeFacts(span),
    lasts && ["Status", status],
    lasts && ["Duration", took],
    ["Start", instant(item.start, 1)],
    ["Thread", `${span.tid} of process ${span.pid} on ${span.host}`],
  ]);
  return [
    element("section", heading(span.name, span.kind), about),
    element(
      "section.stack",
      nativeSection(nativeFrames(span)),
      stackSection(span.stack, "Python stack"),
      span.link_stack && stackSection(span.link_stack, "Forward stack"),
    ),
  ];
}

function ownLine(stack) {
  const own = stack?.frames.find((frame) => frame.user);
  const source = own?.source ? ` · ${own.source.trim()}` : "";
  return own && element("code", `${baseName(own.file)}:${own.line ?? "?"}${source}`);
}

function linkButton(id, { recording }, state) {
  const button = element("button.link", "Go to its operator");
  button.onclick = async () => {
    try {
      const span = await get(`recordings/${state.recordingOf({ recording })}/spans/${id}`);
      const [start, end] = [span.start_ns, span.end_ns].map((time) =>
        Number(BigInt(time) - state.overview.origin),
      );
      const selected = { type: "span", recording, tid: span.tid, count: 1, id, start, end };
      state.frame(selected, 2);
      state.set({ selected });
    } catch {
      button.replaceWith(element("span.doubt", " Its operator is not in the recording."));
    }
  };
  return button;
}

function nativeSection(frames) {
  const rows = frames.map(({ name, library, place }) =>
    element(
      "tr.native",
      titled(element("td.source", element("code", name)), name),
      element("td.function", library),
      titled(element("td.place", place && baseName(place)), place),
    ),
  );
  return (
    rows.length > 0 &&
    element("section", heading("Native frames", "innermost first"), element("table", rows))
  );
}

async function samplePanel(item, state) {
  const stack =
    item.stackId === null
      ? { frames: [], doubt: null }
      : await get(`recordings/${state.recordingOf(item)}/stacks/${item.stackId}`);
  const about = facts([
    ...(item.type === "sample" ? [["State", STATE_NAMES.get(item.state) ?? item.state]] : []),
    ["Duration", `about ${duration(item.end - item.start)}`],
    ["Start", `about ${instant(item.start, 1e6)}`],
    ["Thread", String(item.tid)],
  ]);
  const title = heading(item.label ? baseName(item.label.name) : "No Python line", "sampled");
  return [
    element("section", title, about),
    stackSection(stack, "Python stack at the first sample"),
  ];
}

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

function hottestPanel(report) {
  if (!report) return [];
  const basis = report.ranked_by === "samples" ? "by sampled time" : "by time in operators";
  const rows = report.rows.map((row) =>
    element(
      "tr",
      element("td.number", row.share !== null && percent(row.share)),
      element("td", shareBar(row, report.rows[0].share)),
      titled(element("td.place", placeOf(row)), row.place),
      element("td.source", element("code", row.source)),
      element("td.operators", row.operators.map(({ name }) => name).join(", ")),
    ),
  );
  const body = rows.length
    ? element("table", rows)
    : element("p", "No Python line was seen at work.");
  return element(
    "section.whole",
    heading("Hottest lines", `${basis}, in the whole recording`),
    body,
  );
}

function placeOf({ place, stack_doubt: doubt }) {
  if (place) return baseName(place);
  return doubt ? "(stack unreadable)" : "(no Python frame)";
}

function shareBar(row, largest) {
  const parts = [...STATE_NAMES]
    .filter(([name]) => row.states_ns[name])
    .map(([name, words]) => {
      const share = row.states_ns[name] / row.sampled_ns;
      const part = titled(element(`i.${name}`), `${words}: ${percent(share)}`);
      part.style.flexGrow = share;
      return part;
    });
  const bar = element("div.bar", parts);
  bar.style.width = `${largest ? (140 * row.share) / largest : 0}px`;
  return bar;
}

function stackSection({ frames, doubt }, title) {
  const rows = frames.map((frame) =>
    element(
      frame.user ? "tr.own" : "tr.library",
      titled(element("td.place", `${shortPath(frame.file)}:${frame.line ?? "?"}`), frame.file),
      element("td.function", frame.function),
      element("td.source", element("code", frame.source?.trim())),
    ),
  );
  return element(
    "section.stack",
    heading(title, "innermost first"),
    doubt && element("p.doubt", DOUBTS.get(doubt) ?? doubt),
    rows.length
      ? element("table", rows)
      : !doubt && element("p", "The thread had no Python frames."),
  );
}

const heading = (title, remark) => element("h2", title, element("small", remark));

const facts = (pairs) =>
  element(
    "dl",
    pairs.filter(Boolean).map(([name, value]) => [element("dt", name), element("dd", value)]),
  );

const titled = (node, title) => Object.assign(node, { title: title ?? "" });

const shortPath = (file) => file.replace(/^.*\/(site|dist)-packages\//, "");
