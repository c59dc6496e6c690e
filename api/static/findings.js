// What `tracer diagnose` finds, each with the way to its evidence.

import { get } from "./client.js";
import { rowLink } from "./details.js";
import { button, byId, element, fill } from "./dom.js";
import { duration, plural } from "./format.js";
import { processKey, trackKey } from "./model.js";
import { scopeWords, selectionOf } from "./selection.js";

const QUICK_SPANS = 500_000; // up to this many, findings are counted before their tab opens
const AROUND_A_MOMENT = 1e5;

/**
 * The fields that every finding's evidence has. The rest depend on its kind.
 * @typedef {ProcessId & { tid?: number, start_ns: number, end_ns: number }} Instance
 * @typedef {Instance & { source?: string, details?: string[] }} Evidence
 */

/** @param {Api["Finding"]} finding */
const evidenceOf = (finding) => /** @type {Evidence} */ (/** @type {unknown} */ (finding.evidence));

/** @type {{ overview: Overview | null, of: string, answer: Promise<Api["Diagnosis"]> } | null} */
let asked = null;
/** @type {{ words: string, kept: ReturnType<typeof selectionOf>, clicked: string | null } | null} */
let held = null;

/**
 * The selection that findings are of. A click in the list leaves the list as it is.
 * @param {State} state
 */
function scopeOf(state) {
  const kept = selectionOf(state);
  // `clicked` is the selection that the last click made, and null while that click is handled.
  if (held && [null, JSON.stringify(kept)].includes(held.clicked)) return held;
  return { kept, words: scopeWords(state) };
}

/** @param {State} state */
function load(state) {
  const { kept } = scopeOf(state);
  if (!asked || asked.overview !== state.overview || asked.of !== JSON.stringify(kept)) {
    const { overview, shown } = state;
    const isWhole = !kept.range && !state.isSearching; // the badge always counts all
    asked = { overview, of: JSON.stringify(kept), answer: get("findings", kept) };
    asked.answer.then(
      ({ findings: all }) => isWhole && shown === state.shown && showCount(all.length),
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
  routes: ["findings"],
  fields: [],
  selection: (state) => scopeOf(state).kept,
  prefetch(state) {
    const summary = state.overview?.summary;
    if (!summary) showCount(0);
    else if (!summary.live && summary.spans + summary.samples <= QUICK_SPANS) load(state);
  },
  async render(state) {
    const scope = scopeOf(state);
    const { findings: found, unchecked, lacks_data: lacks, left_out: others } = await load(state);
    const none = lacks
      ? "Data is missing. Nothing stands out in what is there."
      : `None. Nothing that \`tracer diagnose\` looks for stands out ${scope.words}.`;
    const list = element(
      "div.scrolls",
      found.length > 0 && element("p.faint", `${plural(found.length, "finding")} ${scope.words}`),
      found.length ? found.map((finding) => card(finding, state)) : element("p", none),
      others > 0 && element("p.faint", `Outside the selection: ${plural(others, "finding")}.`),
      unchecked.map((words) => element("p.faint", `Not checked: ${words}`)),
    );
    list.addEventListener("click", () => (held = { ...scope, clicked: null }), { capture: true });
    list.addEventListener("click", () => {
      held = { ...scope, clicked: JSON.stringify(selectionOf(state)) };
    });
    return list;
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
