// The types that the modules' JSDoc comments use. Only `make lint` reads this file.
//
// `Api` comes from the server's OpenAPI document, so a field that is renamed in Python fails the
// check here. The other types are the page's own; their times count from the recording's origin.

// The server's answers

type Api = import("../../build/openapi").components["schemas"];
type Paths = import("../../build/openapi").paths;
type Route = {
  [P in keyof Paths]: P extends `/api/v1/${infer R}` ? R : never;
}[keyof Paths];
type Operation<R extends Route> = Paths[`/api/v1/${R}`]["get"];
type Answer<R extends Route> =
  Operation<R> extends { responses: { 200: { content: { "application/json": infer A } } } }
    ? A
    : never;
type Query<R extends Route> =
  Operation<R> extends { parameters: { query?: infer Q } }
    ? { [Name in keyof NonNullable<Q>]?: unknown }
    : never;

// The recording

type State = import("./state.js").State;
type Overview = ReturnType<typeof import("./model.js").readOverview>;
type Picture = ReturnType<typeof import("./model.js").readPicture>;

interface Interval {
  start: number;
  end: number;
}

interface ProcessId {
  recording: number;
  pid: number;
}

/** The steps of one process or, without a `pid`, of all ranks of a recording. */
interface Whose {
  recording: number;
  pid: number | null;
}

/**
 * A thread has a `tid`, and a CUDA stream has a `stream`. A lane in device time has a `device` too,
 * and the device's own lane an empty `stream`.
 */
interface TrackId extends ProcessId {
  tid?: number;
  stream?: string;
  device?: number;
}

interface Track extends TrackId {
  name?: string | null;
  isIdle: boolean;
  /** The share of its sampled time that it was running. */
  ran: number | null;
  order: number;
}

interface Process extends ProcessId {
  host?: string;
  name?: string;
  rank: number | null;
  tracks: Track[];
}

interface RawLabel extends Partial<Api["Label"]> {
  kind: string;
  name: string;
}

interface Label extends RawLabel {
  texts: string[];
}

interface Place {
  file: string;
  line: number | null;
}

interface SpanKind {
  name: string;
  title: string;
  hue: number | null;
  tone: string;
  traits: string[];
}

// What the timeline draws

interface ItemBase extends Interval, TrackId {
  id?: number;
  link?: number | null;
  count?: number;
  depth?: number;
  row?: number;
  matches?: boolean;
  label?: Label | null;
  path?: Label[];
}

/** A span that the server has named, and that need not be in the picture. */
interface SpanRef extends ItemBase {
  type: "span";
  id: number;
  /** Above 1 for spans that are merged at this zoom. */
  count: number;
}

interface Span extends SpanRef {
  depth: number;
  row: number;
  busy: number;
  matches: boolean;
  /** By the filters. It still counts for the extent of the lines around it. */
  isHidden?: boolean;
  status: "ok" | "raised" | "inferred" | "open";
  label: Label;
  path: Label[];
}

/** A run of samples with the same state and line. */
interface Sample extends ItemBase {
  type: "sample";
  state: string;
  stackId: string | null;
  label: Label | null;
  path: Label[];
}

/** A Python line or a module, around the spans or samples that have it on their stack. */
interface Frame extends ItemBase {
  type: "frame";
  label: Label;
  row: number;
  matches: boolean;
  sampled: boolean;
  first: Span | Sample;
  /** Time in single spans, minus time in merged spans and samples. */
  certainty: number;
}

interface Gap extends ItemBase {
  type: "gap";
  count: number;
  reason: string;
  lost: number | null;
}

/** Something that a GPU ran, or a time in which it ran nothing. */
interface Run extends ItemBase {
  type: "run";
  label: Label;
  /** Above 1 for runs that are merged at this zoom. */
  count: number;
  busy: number;
  row: number;
  matches?: boolean;
  launch: { tid: number; time: number } | null;
}

type Item = Span | Sample | Frame | Gap | Run;
type Selected = SpanRef | Sample | Frame | Gap | Run;
type Located = Interval & TrackId & { id: number };

interface Links {
  of: Selected;
  here: Located;
  causes: Located[];
  effects: Located[];
}

/** Fields of the server's selection, as the address has them. */
type Picked = Record<string, string | undefined>;

interface Filters {
  frames: string;
  /** Kinds of span. */
  hidden: string[];
  shortest: number;
  onlyMatches: boolean;
  arrows: boolean;
  idle: boolean;
}

// Pixels

type Context = CanvasRenderingContext2D;

interface Point {
  x: number;
  y: number;
}

interface Rectangle extends Point {
  width: number;
  height: number;
}

interface Box extends Rectangle {
  item: Item;
}

interface Arrow {
  from: Point;
  to: Point;
  isStrong: boolean;
  /** It is straight, also where it leads up. */
  isLaunch?: boolean;
}

interface Tick {
  x: number;
  text: string;
}

interface TrackContent {
  samples: Sample[];
  items: (Span | Frame | Run)[];
  rows: number;
}

interface Band {
  key: string;
  y: number;
  height: number;
  isFolded: boolean;
}

interface Scene {
  width: number;
  height: number;
  fullHeight: number;
  x: (time: number) => number;
  timeAt: (x: number) => number;
  processes: (Band & { process: Process })[];
  tracks: (Band & { track: Track; content?: TrackContent; top: number })[];
  boxes: Box[];
  arrows: Arrow[];
}

// Elements

/** What an element can be filled with. Falsy parts are left out. */
type Content = Node | string | 0 | false | null | undefined | Content[];

type ElementOf<Selector extends string> = Selector extends `${infer Tag}.${string}`
  ? ElementOf<Tag>
  : Selector extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[Selector]
    : HTMLElement;

/** The elements of index.html that are more than an `HTMLElement` to us. */
interface ElementsById {
  timeline: HTMLCanvasElement;
  overview: HTMLCanvasElement;
  steps: HTMLCanvasElement;
  "step-number": HTMLInputElement;
  "steps-of": HTMLSelectElement;
  "memory-track": HTMLCanvasElement;
  "memory-of": HTMLSelectElement;
  search: HTMLInputElement;
  token: HTMLInputElement;
  recordings: HTMLSelectElement;
  filters: HTMLFormElement;
  [id: string]: HTMLElement;
}

/** A tab of the panel below the timeline. */
interface Tab {
  /** Those that only it asks, and that can take long. */
  routes?: Route[];
  name: string;
  title: string;
  /** The fields of the state that it shows. It is rendered again when one changes. */
  fields: (keyof State)[];
  /** What it asks the server about. It is rendered again when that changes. */
  selection?(state: State): object;
  render(state: State): Promise<Content>;
  shown?(pane: HTMLElement, state: State): void;
  /** Loads what its badge needs, before the tab is opened. */
  prefetch?(state: State): void;
}
