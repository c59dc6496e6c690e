// The panel below the timeline: the selection in full, or else the hottest lines.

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
  const own = span.stack.frames.find((frame) => frame.user);
  const line = own && `${baseName(own.file)}:${own.line ?? "?"} · ${own.source?.trim() ?? ""}`;
  const about = facts([
    ...(line ? [["Line", element("code", line)]] : []),
    [
      "Status",
      element(
        span.status === "ok" ? "span" : "span.doubt",
        span.status,
        STATUS_MEANINGS.has(span.status) && `: ${STATUS_MEANINGS.get(span.status)}`,
      ),
    ],
    [
      "Duration",
      timed ? `${length}, of which self ${duration(span.self_ns)}` : `unknown; drawn as ${length}`,
    ],
    ["Start", instant(item.start, 1)],
    ["Thread", `${span.tid} of process ${span.pid} on ${span.host}`],
    ...Object.entries(span.attrs).map(([name, value]) => [name, element("code", attribute(value))]),
  ]);
  return [
    element("section", heading(span.name, span.kind), about),
    stackSection(span.stack, "Python stack"),
  ];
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
    pairs.map(([name, value]) => [element("dt", name), element("dd", value)]),
  );

const titled = (node, title) => Object.assign(node, { title: title ?? "" });

const shortPath = (file) => file.replace(/^.*\/(site|dist)-packages\//, "");

function attribute(value) {
  if (Array.isArray(value)) return `[${value.map(attribute).join(", ")}]`;
  return typeof value === "string" ? value : JSON.stringify(value);
}
