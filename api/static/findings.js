// What `tracer diagnose` finds, each with the way to its evidence.

import { get } from "./client.js";
import { rowLink } from "./details.js";
import { button, byId, element, fill } from "./dom.js";
import { duration } from "./format.js";
import { processKey, trackKey } from "./model.js";

const QUICK_SPANS = 500_000; // up to this many, findings are counted before their tab opens
const AROUND_A_MOMENT = 1e5;

/**
 * The fields that every finding's evidence has. The rest depend on its kind.
 * @typedef {ProcessId & { tid?: number, start_ns: number, end_ns: number }} Instance
 * @typedef {Instance & { source?: string, details?: string[] }} Evidence
 */

/** @param {Api["Finding"]} finding */
const evidenceOf = (finding) => /** @type {Evidence} */ (/** @type {unknown} */ (finding.evidence));

/** @type {{ overview: Overview | null, answer: Promise<Api["Diagnosis"]> } | null} */
let asked = null;

/** @param {State} state */
function load(state) {
  if (!asked || asked.overview !== state.overview) {
    const { overview, shown } = state;
    asked = { overview, answer: get("findings", state.scope()) };
    asked.answer.then(
      ({ findings: all }) => shown === state.shown && showCount(all.length),
      () => (asked = null),
    );
  }
  return asked.answer;
}

/** @param {number} number */
const showCount = (number) =>
  fill(byId("findings-tab"), "Findings", number > 0 && element("span.badge", String(number)));

/** @type {Tab} */
export const findings = {
  name: "findings",
  title: "Findings",
  fields: [],
  prefetch(state) {
    const summary = state.overview?.summary;
    if (!summary) showCount(0);
    else if (!summary.live && summary.spans + summary.samples <= QUICK_SPANS) load(state);
  },
  async render(state) {
    const { findings: found, unchecked, lacks_data: lacksData } = await load(state);
    const none = lacksData
      ? "Data is missing. Nothing stands out in what is there."
      : "None. Nothing that `tracer diagnose` looks for stands out in this recording.";
    return element(
      "div.scrolls",
      found.length ? found.map((finding) => card(finding, state)) : element("p", none),
      unchecked.map((words) => element("p.faint", `Not checked: ${words}`)),
    );
  },
};

/**
 * @param {Api["Finding"]} finding
 * @param {State} state
 */
function card(finding, state) {
  const { kind, summary, file, rank, lost_ns: lost, next_step: nextStep } = finding;
  const evidence = evidenceOf(finding);
  return element(
    "article",
    element(
      "div.cost",
      element("span.kind", kind),
      lost > 0 && `${duration(lost)} lost`,
      rank !== null && element("span.faint", `rank ${rank}`),
    ),
    element(
      "div.words",
      element("strong", summary),
      file && element("div", rowLink(finding, state), element("code", evidence.source)),
      element("div.faint", evidence.details?.join(" ")),
      element("div", element("b", "Next: "), nextStep),
    ),
    button("", "Show evidence", () => show(finding, state)),
  );
}

/**
 * @param {Api["Finding"]} finding
 * @param {State} state
 */
function show(finding, state) {
  const { start, end, recording, pid, tid } = state.located(evidenceOf(finding));
  const revealed = { recording, pid, tid: tid ?? pid };
  const keys = [processKey(revealed), trackKey(revealed)];
  const tracks = state.loaded.processes.flatMap((process) => process.tracks);
  if (tracks.find((track) => trackKey(track) === keys[1])?.isIdle) state.filter({ idle: true });
  const margin = end > start ? 0.75 * (end - start) : AROUND_A_MOMENT;
  state.show(start - margin, end + margin);
  state.set({
    range: { start, end: Math.max(end, start + 1) },
    selected: null,
    folded: new Set([...state.folded].filter((key) => !keys.includes(key))),
    revealed,
  });
}
