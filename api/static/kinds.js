// The kinds of span, as the server's table in tracer/model/kinds.py describes them.

const rows = await (await fetch("static/kinds.json")).json();

// By name: `title`, `hue`, `tone` and `traits`.
export const SPAN_KINDS = new Map(rows.map((row) => [row.name, row]));

const has = (trait) => (kind) => Boolean(SPAN_KINDS.get(kind)?.traits.includes(trait));

// These are calls on the host. When and how long the device worked is not known.
export const isHostCall = has("host_time");
export const runsPython = has("runs_python");
