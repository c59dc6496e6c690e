// Formats values as text.

export const STATE_NAMES = new Map([
  ["running", "running"],
  ["gil", "waiting for the GIL"],
  ["runnable", "waiting for a CPU"],
  ["blocked", "blocked"],
  ["device", "waiting for the GPU"],
  ["queue", "waiting for room in the GPU's queue"],
]);

export const STATUS_MEANINGS = new Map([
  ["raised", "raised an exception"],
  ["inferred", "end not seen, so its duration is not known"],
  ["open", "still running when tracing ended"],
]);

const GAP_MEANINGS = new Map([
  ["budget", "Probes were out to stay within the overhead budget."],
  ["lost", "Events came faster than the tracer could read them."],
  ["attaching", "Probes were still going in."],
  ["library", "A library had loaded and its probes were not in yet."],
  ["idle", "This forked process had done no work yet, so it had no probes."],
  ["ongoing", "Probes were out when the recording was last written."],
  ["dropped", "The oldest data was removed to stay within --max-disk."],
  ["missing", "The recording's files for this time are missing or damaged."],
  ["unsampled", "The recording's samples for this time are missing or damaged."],
  ["unprofiled", "This time lies between two of the imported traces."],
  ["watchdog", "The tracer fell behind, so its watchdog took the probes out."],
]);

/** @type {[string, number][]} */
const UNITS = [
  ["s", 1e9],
  ["ms", 1e6],
  ["µs", 1e3],
];

/** @param {string} reason */
export const gapMeaning = (reason) => GAP_MEANINGS.get(reason) ?? "Calls were not traced here.";

/** @param {Gap} gap */
export const gapTitle = (gap) =>
  gap.lost ? `${plural(gap.lost, "event")} lost` : `not traced: ${printable(gap.reason)}`;

/** @param {number} number */
export const count = (number) => number.toLocaleString("en-US");

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} ns */
export function duration(ns) {
  for (const [unit, size] of UNITS) {
    const value = ns / size;
    if (value >= 0.9995)
      return `${value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0)} ${unit}`;
  }
  return `${Math.round(ns)} ns`;
}

/**
 * A time from the start, with as many digits as steps of `step` need.
 * @param {number} ns
 * @param {number} step
 */
export function instant(ns, step) {
  const digits = Math.min(9, Math.max(0, 9 - Math.floor(Math.log10(step) + 1e-9)));
  return `${(ns / 1e9).toFixed(digits).replace(/(?<=\.(\d{3})+)(?=\d)/g, "\u2009")} s`;
}

/** @param {number | null} ratio */
export function percent(ratio) {
  if (ratio === null) return "unknown";
  return ratio > 0 && ratio < 0.0005
    ? "<0.1%"
    : `${(100 * ratio).toFixed(1).replace("100.0", "100")}%`;
}

/** @param {string} path */
export const baseName = (path) => path.replace(/\/+$/, "").replace(/^.*\//s, "");

/**
 * Controls and the marks that reorder text, spelled out as the terminal views do.
 * @param {unknown} text
 */
export const printable = (text) =>
  String(text).replace(/[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g, (mark) => {
    const hex = mark.charCodeAt(0).toString(16);
    return mark === "\n" ? "\\n" : hex.length > 2 ? `\\u${hex}` : `\\x${hex.padStart(2, "0")}`;
  });

/** @param {string} file */
export const shortPath = (file) =>
  file.replace(/^(.*\/)?((site|dist)-packages|lib\/python3[.\dt]*)\//, "");

/** @param {number} number */
export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  const unit = ["bytes", "KiB", "MiB", "GiB", "TiB"][power];
  return `${Number((number / 1024 ** power).toFixed(2))} ${unit}`;
}

/** @param {string | number} handle */
export const streamName = (handle) =>
  String(handle) === "0" ? "default stream" : `stream 0x${BigInt(handle).toString(16)}`;

/**
 * The title of a field that the page does not know, made from its name.
 * @param {string} name
 */
export const fieldTitle = (name) =>
  name
    .replace(/_ns$/, "")
    .replaceAll("_", " ")
    .replace(/^./, (letter) => letter.toUpperCase());

/**
 * @param {string} name
 * @param {unknown} value
 */
export function fieldValue(name, value) {
  if (value === null || value === undefined) return "";
  if (typeof value === "boolean") return value ? "yes" : "";
  if (typeof value === "object") return JSON.stringify(value);
  if (typeof value !== "number") return String(value);
  if (name.endsWith("_ns")) return duration(value);
  if (/(share|ratio|coverage)$/.test(name)) return percent(value);
  if (name === "flops_per_second") return `${(value / 1e12).toPrecision(3)} TFLOP/s`;
  if (name.endsWith("bytes")) return bytes(value);
  return /^(pid|tid|rank|line|device)$/.test(name) ? String(value) : count(value);
}
