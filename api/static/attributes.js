// A span's attributes in words. Any may be absent, and those not known here are shown as they are.

import { element } from "./dom.js";
import { bytes, streamName } from "./format.js";

/** @typedef {Record<string, any>} Attributes They come from the target, and may be anything. */

/** @param {unknown} value */
const list = (value) => (Array.isArray(value) ? value : []);
/**
 * @param {string} separator
 * @param {...unknown} parts
 */
const joined = (separator, ...parts) => parts.filter(Boolean).join(separator);
/** @param {Attributes} attributes */
const placeOf = ({ file, line }) => file && `${file}:${line ?? "?"}`;
/** @param {unknown} value */
const times = (value) => (Array.isArray(value) ? value.map(spell).join(" × ") : value);
/** @param {unknown} value */
const size = (value) => (typeof value === "number" ? bytes(value) : value);

/** @param {unknown} routines */
const routineNames = (routines) =>
  list(routines)
    .map((routine) => routine?.function)
    .join(", ");

const GRAPHS = new Map([
  ["captured", "captured into a graph, not run"],
  ["replay", "a graph's replay"],
]);
const ANSWERS = new Map([
  [true, "yes"],
  [false, "no"],
]);

/**
 * The title, the attributes that it covers, and the words for them.
 * @type {[string, string[], (attributes: Attributes) => unknown][]}
 */
const FACTS = [
  ["Message", ["message"], (a) => a.message],
  ["Module", ["module", "module_class"], describeModule],
  ["Overload", ["overload"], (a) => a.overload],
  ["Tensors", ["shapes", "dtypes", "devices"], describeTensors],
  ["Called by", ["caller", "caller_library"], (a) => joined(" in ", a.caller, a.caller_library)],
  ["Dispatch", ["dispatch_keys"], (a) => list(a.dispatch_keys).join(" → ")],
  ["Kernel", ["kernel", "kernel_library"], (a) => joined(" in ", a.kernel, a.kernel_library)],
  ["Also ran", ["more_routines", "routine_kind"], (a) => routineNames(a.more_routines)],
  ["Signature", ["signature"], (a) => a.signature],
  ["Symbol", ["kernel_symbol", "symbol"], (a) => a.kernel_symbol ?? a.symbol],
  ["Library", ["library"], (a) => a.library],
  ["Operation", ["operation", "backend"], (a) => joined(" through ", a.operation, a.backend)],
  ["Graph", ["graph"], (a) => GRAPHS.get(a.graph) ?? a.graph],
  ["Grid", ["grid"], (a) => times(a.grid)],
  ["Block", ["block"], (a) => times(a.block)],
  ["Shared memory", ["shared_bytes"], (a) => size(a.shared_bytes)],
  ["Size", ["bytes", "dtype"], (a) => joined(" of ", size(a.bytes), a.dtype)],
  ["Direction", ["direction"], (a) => a.direction && spell(a.direction).replaceAll("_", " ")],
  ["Blocks the host", ["blocking"], (a) => ANSWERS.get(a.blocking) ?? a.blocking],
  ["Frees", ["frees"], (a) => ANSWERS.get(a.frees) ?? a.frees],
  ["Waits for", ["waits_for"], (a) => a.waits_for],
  ["Stream", ["stream"], (a) => (Number.isSafeInteger(a.stream) ? streamName(a.stream) : a.stream)],
  ["Communicator", ["communicator"], (a) => a.communicator],
  ["API", ["api"], (a) => a.api],
  ["C++ place", ["file", "line", "function"], (a) => joined(" in ", placeOf(a), a.function)],
];
const COVERED = new Set(["native_frames", "short_name", ...FACTS.flatMap(([, names]) => names)]);

/**
 * @param {Api["SpanDetails"]} span
 * @returns {[string, Content][]}
 */
export function attributeFacts({ attrs }) {
  const others = Object.entries(attrs).filter(([name]) => !COVERED.has(name));
  /** @type {[string, unknown][]} */
  const known = FACTS.map(([title, , describe]) => [title, describe(attrs)]);
  return [...known, ...others]
    .filter(([, value]) => value !== undefined && value !== null && value !== "")
    .map(([title, value]) => [title, element("code", spell(value))]);
}

/** @param {Api["SpanDetails"]} span */
export const nativeFrames = ({ attrs }) =>
  list(attrs.native_frames)
    .filter(Boolean)
    .map((frame) => ({
      name: spell(frame.function ?? frame.symbol ?? "(no symbol)"),
      library: frame.library && spell(frame.library),
      place: placeOf(frame),
    }));

/** @param {Attributes} attributes */
function describeModule({ module: path, module_class: type }) {
  return path && type ? `${path} (${type})` : path || type;
}

/** @param {Attributes} attributes */
function describeTensors({ shapes, dtypes, devices }) {
  return list(shapes)
    .map((shape, at) => {
      const [dtype, device] = [list(dtypes)[at], list(devices)[at]];
      if (shape === null && !dtype) return "None";
      return joined(" on ", joined("", dtype, shape && spell(shape)), device !== "cpu" && device);
    })
    .join(", ");
}

/**
 * @param {unknown} value
 * @returns {string}
 */
function spell(value) {
  if (Array.isArray(value)) return `[${value.map(spell).join(", ")}]`;
  return typeof value === "string" ? value : JSON.stringify(value);
}
