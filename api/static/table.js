// The reports as a sortable table, for the whole recording or the selected range.

import { get } from "./client.js";
import { rowLink } from "./details.js";
import { button, choices, element, fill, titled } from "./dom.js";
import { STATE_NAMES, count, fieldTitle, fieldValue, percent, shortPath } from "./format.js";
import { isHostCall } from "./kinds.js";
import { queryFor } from "./model.js";

/** @typedef {Record<string, any>} Row A row of any report. The table shows whatever it has. */

const MAX_ROWS = 500;
/** @type {Record<string, string>} */
const GROUPS = { op: "Operator", line: "Line" };
// Fields that another column shows, or that say nothing in a table.
const UNSHOWN = new Set(["recording", "line", "stack_doubt", "forward_ns", "short_name"]);
/**
 * `device_ns` is the time of kernels, so the state of that name needs another field.
 * @param {string} state
 */
const stateField = (state) => (state === "device" ? "device_wait_ns" : `${state}_ns`);
const FIRST = ["rank", "name", "place", "module", "module_class", "source", "kind"];
/** @type {Record<string, string>} */
const TITLES = {
  gil_ns: "GIL wait",
  runnable_ns: "CPU wait",
  device_wait_ns: "GPU wait",
  queue_ns: "GPU queue wait",
  cpu_delay_ns: "CPU delay",
  io_delay_ns: "I/O delay",
  p50_ns: "Median",
  p99_ns: "p99",
  flops_per_second: "Achieved",
  user: "Your own",
  estimated_calls: "Calls, estimated",
};

/** @type {string[] | null} */
let names = null;
/** @type {Map<string, [string, number]>} */
const orders = new Map(); // by report: the field, and 1 or -1

/** @type {Tab} */
export const table = {
  name: "table",
  title: "Table",
  fields: ["range", "tableBy"],
  async render(state) {
    names ??= await get("reports");
    const by = names.includes(state.tableBy) ? state.tableBy : names[0];
    /** @type {[string, string][]} */
    const groups = names.map((name) => [name, GROUPS[name] ?? fieldTitle(name)]);
    const picker = choices(groups, by, (tableBy) => state.set({ tableBy }));
    const report = await get("report", { ...state.scope(state.range), by, limit: MAX_ROWS }).catch(
      (error) => ({ error }),
    );
    if ("error" in report)
      return [element("div.tools", picker), element("p.doubt", report.error.message)];
    const grid = element("table.grid");
    fillGrid(grid, by, report.rows.map(withStates), state);
    return [
      element("div.tools", picker, element("span.faint", remarks(report, by, state))),
      element(
        "div.scrolls",
        report.rows.length ? grid : element("p", "Nothing was recorded here."),
        ...asides(report).flatMap(([name, title, rows = []]) => {
          const aside = element("table.grid.aside");
          fillGrid(aside, name, rows, state);
          return [element("p.faint", title), aside];
        }),
      ),
    ];
  },
};

/**
 * The smaller tables under that of the lines: a name, a title and the rows of each.
 * @param {Answer<"report">} report
 */
function asides(report) {
  if ("causes" in report) {
    /** @param {Row} row */
    const withShapes = (row) => ({ ...row, shapes: row.shapes && JSON.stringify(row.shapes) });
    /** @type {[string, string, Row[] | undefined][]} */
    const ofDevices = [
      ["causes", "Why they stood idle", report.causes],
      ["kernels", "What kept them busy", report.kernels?.map(withShapes)],
    ];
    return ofDevices.filter(([, , rows]) => rows?.length);
  }
  if (!("opened" in report)) return [];
  const { opened, idle } = report;
  /** @param {Row} row */
  const indented = ({ depth, ...row }) => ({
    ...row,
    function: "\u2003".repeat(depth) + row.function,
  });
  /** @type {[string, string, Row[] | undefined][]} */
  const tables = [
    ["callees", `Below ${opened?.source ?? opened?.place}`, opened?.callees.map(indented)],
    ["callbacks", "Your code that it calls back", opened?.callbacks.map(({ file, ...row }) => row)],
    ["idle", "Idle threads, left out of the shares", idle],
  ];
  return tables.filter(([, , rows]) => rows?.length);
}

/**
 * @param {Answer<"report">} report
 * @param {string} by
 * @param {State} state
 */
function remarks({ summary, rows, rows_left_out: leftOut }, by, { range }) {
  const spans = `${count(summary.spans)} spans and ${count(summary.samples)} samples`;
  return [
    `${spans} ${range ? "lie wholly within the range" : "in all; Shift+drag to select a range"}.`,
    (summary.coverage ?? 1) < 0.98 && `Spans cover ${percent(summary.coverage)} of the recording.`,
    (by === "kernel" || rows.some((row) => "kind" in row && isHostCall(row.kind))) &&
      (rows.some((row) => "device_ns" in row && row.device_ns)
        ? "All times but Device are host time."
        : "All times are host time."),
    leftOut > 0 && `${count(leftOut)} smaller rows are left out.`,
  ]
    .filter(Boolean)
    .join(" ");
}

/** @param {Row} row */
const withStates = (row) => ({
  ...row,
  ...Object.fromEntries([...STATE_NAMES.keys()].map((s) => [stateField(s), row.states_ns?.[s]])),
});

/**
 * The range that is shown in place of an unsure estimate.
 * @param {Row} row
 * @param {string} name
 * @returns {number[] | undefined}
 */
const boundsOf = (row, name) => row[`${name}_range`] ?? undefined;

/**
 * Whatever the report has, so that a new one needs no change here.
 * @param {Row[]} rows
 */
function columnsOf(rows) {
  /**
   * @param {string} name
   * @param {unknown} value
   */
  const says = (name, value) =>
    typeof value !== "object" && (value || (value === 0 && ["rank", "device"].includes(name)));
  /** @param {string} name */
  const isShown = (name) => !UNSHOWN.has(name) && !(name === "file" && "place" in rows[0]);
  const fields = Object.keys(rows[0] ?? {}).filter(
    (name) => isShown(name) && rows.some((row) => says(name, row[name]) || boundsOf(row, name)),
  );
  return [...new Set([...FIRST.filter((name) => fields.includes(name)), ...fields])];
}

/**
 * @param {HTMLElement} grid
 * @param {string} by
 * @param {Row[]} rows
 * @param {State} state
 */
function fillGrid(grid, by, rows, state) {
  const columns = columnsOf(rows);
  const [sortedBy, direction] = orders.get(by) ?? ["", 1];
  /** @param {string} name */
  const isNumber = (name) =>
    rows.some((row) => typeof row[name] === "number" || boundsOf(row, name));
  const numbers = new Set(columns.filter(isNumber));
  /**
   * @param {Row} a
   * @param {Row} b
   */
  const compare = (a, b) =>
    numbers.has(sortedBy)
      ? (a[sortedBy] ?? -1) - (b[sortedBy] ?? -1)
      : String(a[sortedBy] ?? "").localeCompare(b[sortedBy] ?? "", "en", { numeric: true });
  const sorted = sortedBy ? rows.toSorted((a, b) => direction * compare(a, b)) : rows;
  /** @param {string} name */
  const head = (name) => {
    const sort = () => {
      orders.set(by, [name, name === sortedBy ? -direction : numbers.has(name) ? -1 : 1]);
      fillGrid(grid, by, rows, state);
    };
    const title = button("", TITLES[name] ?? fieldTitle(name), sort);
    const ariaSort = name === sortedBy ? (direction > 0 ? "ascending" : "descending") : null;
    return Object.assign(element(numbers.has(name) ? "th.number" : "th", title), { ariaSort });
  };
  const barred = ["share", "total_ns", "sampled_ns"].find((name) => numbers.has(name)) ?? "";
  const highest = Math.max(...rows.map((row) => row[barred] ?? 0));
  /**
   * @param {Row} row
   * @param {string} name
   */
  const cell = (row, name) => {
    if (!numbers.has(name)) return titled(element("td", words(row, name, by, state)), row[name]);
    const bounds = boundsOf(row, name)?.map(count).join(" to ");
    const node = element("td.number", bounds ?? fieldValue(name, row[name]));
    if (name === barred) node.style.setProperty("--share", String((row[name] ?? 0) / highest));
    return node;
  };
  /** @param {Row} row */
  const line = (row) =>
    element(
      "tr",
      columns.map((name) => cell(row, name)),
    );
  fill(
    grid,
    element("thead", element("tr", columns.map(head))),
    element("tbody", sorted.map(line)),
  );
}

/**
 * @param {Row} row
 * @param {string} name
 * @param {string} by
 * @param {State} state
 */
function words(row, name, by, state) {
  /**
   * @param {string} text
   * @param {string | null} query
   */
  const find = (text, query) => button(".link", text, () => query && state.find(query));
  if (name === "place" && row.file) return rowLink(row, state);
  if (name === "place")
    return row.place ?? (row.stack_doubt ? "(unreadable)" : "(no Python frame)");
  if (name === "file") return shortPath(row.file);
  if (name === "source") return element("code", row.source);
  if (name === "module" && row.module !== null) {
    return find(row.module || "(outermost)", `module:${row.module || row.module_class}`);
  }
  if (name === "name" && ["op", "kernel"].includes(by)) {
    return find(row.short_name ?? row.name, queryFor({ kind: row.kind, name: row.name }));
  }
  return fieldValue(name, row[name]);
}
