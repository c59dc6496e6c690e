// The tab of the chosen step: its stages and lines, beside those of a typical step.

import { get } from "./client.js";
import { rowLink } from "./details.js";
import { button, element, heading, titled } from "./dom.js";
import { duration, plural } from "./format.js";
import { howObserved, lengthOf } from "./steps.js";

const FEW_SAMPLES = 20;
const STANDS_OUT = 0.25; // of a typical step, as extra time in one row

/** @typedef {{ title: Content[], ns: number | null, typical: number | null }} Row */

/** @type {Tab} */
export const step = {
  name: "step",
  title: "Step",
  fields: ["step"],
  async render(state) {
    if (!state.step) return element("p", "Click a step in the strip at the top.");
    const { recording, pid, index } = state.step;
    const whose = { of_recording: recording, of_pid: pid };
    const answer = await get("step", { ...state.scope(), ...whose, index });
    return [stagesSection(answer, state), linesSection(answer, state)];
  },
};

/**
 * @param {Api["StepDetails"]} answer
 * @param {State} state
 */
function stagesSection(answer, state) {
  const { step, times, typical, typical_step: example, ranks } = answer;
  const rows = Object.keys(times.stages_ns ?? typical?.stages_ns ?? {})
    .map((stage) => ({
      title: [stage],
      ns: times.stages_ns?.[stage] ?? null,
      typical: typical?.stages_ns?.[stage] ?? null,
    }))
    .filter((row) => row.ns || row.typical);
  const whole = { title: ["whole step"], ns: times.ns, typical: typical?.ns ?? null };
  const rank = step.rank === null ? "" : `, rank ${step.rank}`;
  const { start, end } = state.located(step);
  return element(
    "section",
    heading(`Step ${step.index}${rank}`, howObserved(step)),
    comparison(["Stage"], [whole, ...rows], answer),
    element(times.samples < FEW_SAMPLES ? "p.doubt" : "p.faint", basisOf(times)),
    element(
      "p.actions",
      example &&
        button(".link", `Go to a typical step, ${example.index}`, () => state.showStep(example)),
      button(".link", "Make it the range", () => state.selectRange({ start, end })),
    ),
    ranks.length > 1 &&
      element(
        "p.actions",
        ranks.map((each) =>
          button(".link", `rank ${each.rank}: ${duration(lengthOf(each))}`, () =>
            state.showStep(each),
          ),
        ),
      ),
  );
}

/** @param {Api["StepTimes"]} times */
function basisOf({ samples }) {
  if (!samples) return "No sample fell in this step, so its split is not known.";
  const hint = samples < FEW_SAMPLES ? ", so read it as a hint" : "";
  return `The split is from ${plural(samples, "sample")}${hint}.`;
}

/**
 * @param {Api["StepDetails"]} answer
 * @param {State} state
 */
function linesSection(answer, state) {
  const rows = answer.lines.map((line) => ({
    title: [
      rowLink(line, state) ?? "no Python frame",
      titled(element("code", line.source?.trim() ?? line.function), line.source),
    ],
    ns: line.ns,
    typical: line.typical_ns,
  }));
  return element(
    "section.stacks",
    heading("Lines", "with what they call, by samples of the step's thread"),
    rows.length ? comparison(["Line", ""], rows, answer) : element("p", "There are no samples."),
  );
}

/**
 * @param {string[]} titles
 * @param {Row[]} rows
 * @param {Api["StepDetails"]} answer
 */
function comparison(titles, rows, { times, typical }) {
  const longest = Math.max(times.ns, typical?.ns ?? 0);
  /** @param {number | null} ns */
  function time(ns) {
    const cell = element("td.number", ns === null ? "?" : ns ? duration(ns) : "–");
    cell.style.setProperty("--share", String((ns ?? 0) / longest));
    return cell;
  }
  /** @param {Row} row */
  function difference({ ns, typical: usual }) {
    const extra = ns === null || usual === null ? 0 : ns - usual;
    const standsOut = times.samples >= FEW_SAMPLES && extra > STANDS_OUT * (typical?.ns ?? 0);
    const text = extra && `${extra > 0 ? "+" : "−"}${duration(Math.abs(extra))}`;
    return element(standsOut ? "td.number.extra" : "td.number.faint", text);
  }
  const columns = typical ? ["This step", "Typical", "Difference"] : ["This step"];
  return element(
    "table.grid",
    element(
      "thead",
      element(
        "tr",
        titles.map((title) => element("th", title)),
        columns.map((title) => element("th.number", title)),
      ),
    ),
    element(
      "tbody",
      rows.map((row) =>
        element(
          "tr",
          row.title.map((part, at) => element(at ? "td.rest" : "td", part)),
          time(row.ns),
          typical && [time(row.typical), difference(row)],
        ),
      ),
    ),
  );
}
