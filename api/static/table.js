// The reports as a sortable table, of the selection.

import { get } from "./client.js";
import { rowLink } from "./details.js";
import { button, choices, element, fill, titled } from "./dom.js";
import {
  STATE_NAMES,
  count,
  duration,
  fieldTitle,
  fieldValue,
  percent,
  shortPath,
} from "./format.js";
import { isHostCall } from "./kinds.js";
import { fieldsOf, scopeWords, selectionOf, without } from "./selection.js";

/** @typedef {Record<string, any>} Row A row of any report. The table shows whatever it has. */

const MAX_ROWS = 500;
/** @type {Record<string, string>} */
const GROUPS = { op: "Operator", line: "Line" };
// Fields that another column shows, or that say nothing in a table.
const UNSHOWN = new Set(["recording", "line", "stack_doubt", "short_name"]);
/**
 * `device_ns` is the time of kernels, so the state of that name needs another field.
 * @param {string} state
 */
const stateField = (state) => (state === "device" ? "device_wait_ns" : `${state}_ns`);
const FIRST = [
  "rank",
  "name",
  "place",
  "module",
  "module_class",
  "model",
  "source",
  "function",
  "kind",
  "share",
];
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

/** @typedef {Record<string, [title: string, meaning: string]>} Meanings */
/** @type {Meanings} */
const OF_MODULES = {
  module_class: ["Class", ""],
  calls: ["Op calls", "Outermost operators of its forward pass"],
  forward_ns: ["Forward", "Traced time of those calls, with the modules inside it"],
  self_ns: ["Self", "Forward time without the modules inside it"],
  backward_ns: ["Backward", "Traced time of the backward nodes that its forward pass caused"],
  sampled_ns: ["Sampled forward", "Wall-clock time of samples in its forward pass"],
};
/** @type {Record<string, Meanings | undefined>} */
const MEANINGS = {
  op: {
    total_ns: ["Total", "With the spans inside it"],
    self_ns: ["Self", "Without the spans inside it, as in the flame graph"],
  },
  line: {
    calls: ["Calls", "Outermost traced calls of this line, without the lines that it calls"],
    total_ns: ["Total", "Traced time of those calls"],
    self_ns: ["Self", "Total without other lines' spans and garbage collection, as in Source"],
    forward_ns: ["Forward", "The part of Total that is in the forward pass"],
    backward_ns: ["Backward caused", "It is also in the Total of the line that ran it"],
    sampled_ns: ["Sampled self", "Samples in which this was your innermost line, less imports"],
  },
  module: OF_MODULES,
  class: OF_MODULES,
};

/** @param {Row} row */
const placeIn = (row) => (row.file ? { site: `${row.file}:${row.line ?? "?"}` } : null);
/** @param {Row} row */
const processOf = (row) => ({ process: `${row.recording}/${row.pid}` });
/** @param {Row} row */
function kernelOf({ kind, name, captured }) {
  const [, library] = name.match(/^unnamed, from (.*)$/s) ?? [];
  return { kind, name: library ? "unnamed" : name, captured, library };
}

/**
 * By report: the group of the selection that a row picks, its cells that do, and the row's fields.
 * @type {Record<string, [import("./selection.js").Group, string[], (row: Row) => Row | null] | undefined>}
 */
const PICKS = {
  op: ["name", ["name", "calls"], ({ kind, name }) => ({ kind, name })],
  kernel: ["name", ["name", "calls"], kernelOf],
  line: ["line", ["calls", "sampled_ns", "backward_ns"], placeIn],
  memory: ["line", ["allocations"], placeIn],
  module: [
    "module",
    ["module", "calls", "backward_ns"],
    ({ module, module_class, model }) => (module === null ? null : { module, module_class, model }),
  ],
  class: [
    "module",
    ["module_class", "calls", "backward_ns"],
    ({ module_class }) => module_class && { module_class },
  ],
  step: ["steps", ["index"], ({ index }) => ({ steps: index })],
  rank: ["process", ["rank"], processOf],
  thread: ["process", ["pid"], processOf],
};

/** @param {string} by */
const ownGroups = (by) => (PICKS[by] ? [PICKS[by][0]] : []);

/** @type {WeakMap<Element, Picked>} */
const picksOfRows = new WeakMap();
/** @type {string[] | null} */
let names = null;
/** @type {Map<string, [string, number]>} */
const orders = new Map(); // by report: the field, and 1 or -1

/** @type {Tab} */
export const table = {
  name: "table",
  title: "Table",
  routes: ["report"],
  fields: ["tableBy"],
  selection: (state) => selectionOf(state, ownGroups(state.tableBy)),
  shown(pane, { picked }) {
    for (const row of pane.querySelectorAll("tbody tr")) {
      const fields = Object.entries(picksOfRows.get(row) ?? {});
      const isPicked = fields.length > 0 && fields.every(([name, value]) => picked[name] === value);
      row.classList.toggle("picked", isPicked);
    }
  },
  async render(state) {
    names ??= await get("reports");
    const by = names.includes(state.tableBy) ? state.tableBy : names[0];
    /** @type {[string, string][]} */
    const groups = names.map((name) => [name, GROUPS[name] ?? fieldTitle(name)]);
    const picker = choices(groups, by, (tableBy) => state.set({ tableBy }));
    const [sort, direction] = orders.get(by) ?? [];
    const report = await get("report", {
      ...selectionOf(state, ownGroups(by)),
      ...(sort && { sort, descending: direction === -1 }),
      by,
      limit: MAX_ROWS,
    }).catch((error) => ({ error }));
    if ("error" in report)
      return [element("div.tools", picker), element("p.doubt", report.error.message)];
    const grid = element("table.grid");
    fillGrid(grid, by, report.rows.map(withStates), state, report.rows_left_out > 0);
    return [
      element("div.tools", picker, element("span.faint", remarks(report, by, state))),
      element(
        "div.scrolls",
        notesOf(report, state).map((note) => element("p.faint.notes", note)),
        report.rows.length ? grid : element("p", "There is nothing here."),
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
  if ("imports_left_out" in report && report.imports?.length) {
    const all = count(report.imports.length + report.imports_left_out);
    return [
      /** @type {[string, string, Row[]]} */ ([
        "imports",
        `The longest of ${all} imports`,
        report.imports,
      ]),
    ];
  }
  if (!("opened" in report)) return [];
  const { opened, idle, imports } = report;
  /** @param {Row} row */
  const indented = ({ depth, ...row }) => ({
    ...row,
    function: "\u2003".repeat(depth) + row.function,
  });
  /** @type {[string, string, Row[] | undefined][]} */
  const tables = [
    ["callees", `Below ${opened?.source ?? opened?.place}`, opened?.callees.map(indented)],
    ["callbacks", "Your code that it calls back", opened?.callbacks.map(({ file, ...row }) => row)],
    ["import lines", "Imports, left out of the shares", imports],
    ["idle", "Idle threads, left out of the shares", idle],
  ];
  return tables.filter(([, , rows]) => rows?.length);
}

/**
 * What the report says beside its rows on the command line, and the page's header does not.
 * @param {Answer<"report">} report
 * @param {State} state
 */
function notesOf(report, state) {
  const notes = report.summary.notes.filter((note) => !state.loaded.summary.notes.includes(note));
  if (!("unlinked_backward_ns" in report)) return notes;
  const { ranked_by: basis, unlinked_backward_ns: unlinked } = report;
  const isOfLines = "backward_ns" in report;
  const sampled = isOfLines ? "sampled wall-clock time" : "sampled forward time";
  const words = [
    `Shares are of ${basis === "samples" ? sampled : "time in operators"}.`,
    !isOfLines && "A module includes those inside it.",
    isOfLines && report.backward_ns && "Backward time is shown at the line that caused it, too.",
    unlinked && `${duration(unlinked)} of backward time has no known forward line.`,
  ];
  return [words.filter(Boolean).join(" "), ...notes];
}

/**
 * @param {Answer<"report">} report
 * @param {string} by
 * @param {State} state
 */
function remarks({ summary, rows, rows_left_out: leftOut }, by, state) {
  const spans = `${count(summary.spans)} spans and ${count(summary.samples)} samples`;
  return [
    `${spans} ${scopeWords(state, ownGroups(by))}.`,
    !state.range && "Shift+drag to select a range.",
    (summary.coverage ?? 1) < 0.98 && `Spans cover ${percent(summary.coverage)} of the recording.`,
    (by === "kernel" || rows.some((row) => "kind" in row && isHostCall(row.kind))) &&
      (rows.some((row) => "device_ns" in row && row.device_ns)
        ? "All times but Device are host time."
        : "All times are host time."),
    leftOut > 0 && `${count(leftOut)} more rows are left out.`,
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
 * @param {boolean} [isPartial] Whether the server has more rows, and so has to sort them.
 */
function fillGrid(grid, by, rows, state, isPartial = false) {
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
  const sorted = sortedBy && !isPartial ? rows.toSorted((a, b) => direction * compare(a, b)) : rows;
  /** @param {string} name */
  const head = (name) => {
    const sort = () => {
      orders.set(by, [name, name === sortedBy ? -direction : numbers.has(name) ? -1 : 1]);
      if (isPartial) return state.dispatchEvent(new Event("refresh"));
      fillGrid(grid, by, rows, state);
      return table.shown?.(grid, state);
    };
    const [words, meaning] = MEANINGS[by]?.[name] ?? [TITLES[name] ?? fieldTitle(name)];
    const title = titled(button("", words, sort), meaning);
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
    /** @param {Content} content */
    const linked = (content) => pickButton(content, row, name, by, state) ?? content;
    if (!numbers.has(name))
      return titled(element("td", linked(words(row, name, state))), row[name]);
    const bounds = boundsOf(row, name)?.map(count).join(" to ");
    const node = element("td.number", linked(bounds ?? fieldValue(name, row[name])));
    if (name === barred) node.style.setProperty("--share", String((row[name] ?? 0) / highest));
    return node;
  };
  /** @param {Row} row */
  const line = (row) => {
    const node = element(
      "tr",
      columns.map((name) => cell(row, name)),
    );
    picksOfRows.set(node, fieldsOf(PICKS[by]?.[2](row) ?? {}));
    return node;
  };
  fill(
    grid,
    element("thead", element("tr", columns.map(head))),
    element("tbody", sorted.map(line)),
  );
}

/**
 * A cell that selects what its row counts, within the selection that the table is of.
 * @param {Content} content
 * @param {Row} row
 * @param {string} name
 * @param {string} by
 * @param {State} state
 */
function pickButton(content, row, name, by, state) {
  const [, cells, pickedBy] = (by === "imports" ? PICKS.op : PICKS[by]) ?? [];
  const fields =
    content && !(name === "calls" && !row.calls) && cells?.includes(name) && pickedBy?.(row);
  if (!fields) return null;
  const part = name === "backward_ns" ? { part: "caused" } : {};
  const kept = () => without(state.picked, ownGroups(state.tableBy));
  return button(".link", content, () => state.pick({ ...kept(), ...fieldsOf(fields), ...part }));
}

/**
 * @param {Row} row
 * @param {string} name
 * @param {State} state
 */
function words(row, name, state) {
  if (name === "place" && row.file) return rowLink(row, state);
  if (name === "place")
    return row.place ?? (row.stack_doubt ? "(unreadable)" : "(no Python frame)");
  if (name === "file") return shortPath(row.file);
  if (name === "source") return element("code", row.source);
  if (name === "module" && row.module === "") return "(outermost)";
  if (name === "name" && row.short_name) return row.short_name;
  return fieldValue(name, row[name]);
}
