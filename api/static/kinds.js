// The kinds of span, as the server's table in tracer/model/kinds.py describes them.

/** @type {SpanKind[]} */
const rows = await (await fetch("static/kinds.json")).json();

export const SPAN_KINDS = new Map(rows.map((row) => [row.name, row]));

/**
 * @param {string} trait
 * @returns {(kind: string) => boolean}
 */
const has = (trait) => (kind) => Boolean(SPAN_KINDS.get(kind)?.traits.includes(trait));

// These are calls on the host. When and how long the device worked is not known.
export const isHostCall = has("host_time");
export const runsPython = has("runs_python");
