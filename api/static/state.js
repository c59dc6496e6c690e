// The state of the page: what is shown and selected, and every way to change that.
// It knows nothing of pixels or requests.

import { placeOf } from "./model.js";

const SHORTEST_VIEW = 200;
const OVERHANG = 0.1; // of a view, by which it may pass either end of the recording
const LIVE_VIEW = 5e9;
const LONGEST_WINDOW_VIEW = 2e9;
const STEP_MARGIN = 0.03;
const MIN_VISIBLE = 0.02; // of a view, below which a stretch of spans is easily missed
const MIN_SHOWN = 0.01; // of a view, below which a span that we go to gets a closer one

/** @type {Filters} */
export const NO_FILTERS = {
  frames: "own",
  hidden: [], // kinds
  shortest: 0,
  onlyMatches: false,
  arrows: true,
  idle: false,
};

/**
 * @template {object} T
 * @param {T} object
 */
export const keysOf = (object) => /** @type {(keyof T & string)[]} */ (Object.keys(object));

/** @param {Interval[]} ranges */
const longestOf = (ranges) => ranges.reduce((a, b) => (b.end - b.start > a.end - a.start ? b : a));

export class State extends EventTarget {
  /** @type {Api["RecordingEntry"][]} */
  recordings = [];
  hasTargets = false; // whether a daemon serves us
  loggedIn = true;
  /** @type {"open" | "lost" | "closed"} */
  connection = "open"; // closed: the server has ended, after we loaded the final data
  /** @type {number[] | null} */
  shown = null; // the ids of the recordings that are shown together
  /** @type {Overview | null} */
  overview = null;
  /** @type {Picture | null} */
  picture = null;
  /** @type {Api["LineReport"] | null} */
  hottest = null;
  view = { start: 0, end: 1 };
  following = false;
  /** @type {Item | null} */
  hovered = null;
  /** @type {Selected | null} */
  selected = null;
  /** @type {Links | null} */
  links = null; // of the selected span
  /** @type {Interval & { isGrowing?: boolean } | null} */
  range = null;
  /** @type {Api["StepPlace"] | null} */
  step = null; // the one that is shown
  /** @type {Api["StepStrip"] | null} */
  strip = null;
  /** @type {Whose | null} */
  stripOf = null; // null leaves it to the server
  /** @type {{ first: number, last: number } | null} */
  stripRange = null; // of indices; null for all
  hasMemory = false;
  /** @type {ProcessId & { device: string } | null} */
  memoryOf = null; // null leaves it to the server
  /** @type {number | null} */
  moment = null; // whose live tensors are shown
  query = "";
  /** @type {Picked} */
  picked = {};
  /** @type {Api["Matches"] | null} */
  matches = null;
  filters = NO_FILTERS;
  /** @type {Set<string>} */
  folded = new Set(); // keys of processes and tracks
  /** @type {TrackId & { id?: number } | null} */
  revealed = null; // the track or span to scroll to, once it is laid out
  tab = "details";
  /** @type {string | null} */
  news = null; // the tab that tells of what was last chosen. Only the user changes tabs.
  tableBy = "op";
  /** @type {string | null} */
  basis = null; // of the flame graph; null leaves it to the coverage
  /** @type {Place | null} */
  place = null; // the file and line of the source view
  /** @type {string | null} */
  problem = null;
  #isInJump = false;
  #followedLength = LIVE_VIEW;
  #hasMoved = false; // whether the user has moved the view

  /**
   * Each changed field is announced as an event of its name.
   * @param {Partial<State>} changes
   */
  set(changes) {
    const changed = keysOf(changes).filter((field) => this[field] !== changes[field]);
    Object.assign(this, changes);
    for (const field of changed) this.dispatchEvent(new Event(field));
  }

  /**
   * @param {(keyof State | "jump" | "find" | "refresh" | "refused")[]} fields
   * @param {() => unknown} listener
   */
  on(fields, listener) {
    for (const field of fields) this.addEventListener(field, listener);
  }

  /** The overview, for code that runs only once it has arrived. */
  get loaded() {
    if (!this.overview) throw new Error("The overview has not been loaded.");
    return this.overview;
  }

  get isSearching() {
    return Boolean(this.query) || Object.keys(this.picked).length > 0;
  }

  /** Announces that a change which Back should undo is about to be made. */
  jump() {
    if (!this.#isInJump) this.dispatchEvent(new Event("jump"));
  }

  /** @param {() => unknown} change It is a part of the last jump. */
  withoutJumps(change) {
    const before = this.#isInJump;
    this.#isInJump = true;
    try {
      change();
    } finally {
      this.#isInJump = before;
    }
  }

  get length() {
    return this.view.end - this.view.start;
  }

  // The traced window at the centre of the view, or -1.
  get windowIndex() {
    const centre = this.view.start + this.length / 2;
    /** @param {Interval} window */
    const distance = ({ start, end }) => Math.abs((start + end) / 2 - centre);
    const { windows } = this.loaded;
    const inView = windows.filter(({ start, end }) => start <= centre && centre <= end);
    return windows.indexOf(inView.sort((a, b) => distance(a) - distance(b))[0]);
  }

  /**
   * The server's id for an item's recording, which is numbered among those shown.
   * @param {ProcessId} item
   */
  recordingOf(item) {
    if (!this.shown) throw new Error("No recording has been chosen.");
    return this.shown[item.recording];
  }

  /**
   * The parameters that ask the server about what is shown, in `range` if there is one.
   * @param {Interval | null} [range]
   */
  scope(range) {
    /** @param {number} time */
    const unix = (time) => {
      const ns = this.loaded.origin + BigInt(time);
      return ns < 0n ? 0n : ns;
    };
    return {
      recording: this.shown,
      start_ns: range && unix(Math.floor(range.start)),
      end_ns: range && unix(Math.ceil(range.end)),
    };
  }

  /**
   * Anything with the server's `start_ns` and `end_ns`, with the page's `start` and `end`.
   * @template {{ start_ns: string | number, end_ns: string | number }} T
   * @param {T} place
   */
  located(place) {
    const [start, end] = [place.start_ns, place.end_ns].map((time) =>
      Number(BigInt(time) - this.loaded.origin),
    );
    return { ...place, start, end };
  }

  /** @param {number[]} shown */
  choose(shown) {
    this.jump();
    this.set({ picked: {} });
    const forgotten = ["overview", "picture", "hottest", "selected", "hovered", "range", "matches"];
    forgotten.push("step", "strip", "stripOf", "stripRange", "memoryOf", "moment");
    this.set({ ...Object.fromEntries(forgotten.map((name) => [name, null])), place: null, shown });
  }

  /** @param {Partial<Filters>} changes */
  filter(changes) {
    this.set({ filters: { ...this.filters, ...changes } });
  }

  /** @param {string} key */
  toggleFolded(key) {
    const folded = new Set(this.folded);
    if (!folded.delete(key)) folded.add(key);
    this.set({ folded });
  }

  /** @param {Item | null} item */
  select(item) {
    this.set({ selected: item, following: this.following && !item });
    const line = item && [...(item.path ?? []), item.label].findLast((l) => l?.kind === "line");
    if (line && this.tab === "source") this.set({ place: placeOf(line) });
    else this.set({ news: item && "details" });
  }

  /** @param {NonNullable<State["range"]>} range */
  selectRange(range) {
    if (!this.range?.isGrowing) this.jump();
    this.set({ range, following: false, news: "table" });
  }

  /**
   * Goes to a place that the server has named, and moves no more than it takes to see it.
   * @param {Api["SpanPlace"]} place
   */
  goTo(place, isSpan = true) {
    this.jump();
    /** @type {SpanRef} */
    const selected = { ...this.located(place), type: "span", count: 1 };
    const [length, middle] = [selected.end - selected.start, (selected.start + selected.end) / 2];
    if (length > this.length || (length && length < MIN_SHOWN * this.length)) {
      this.frame(selected, 4);
    } else if (selected.start < this.view.start || selected.end > this.view.end) {
      this.show(middle - this.length / 2, middle + this.length / 2);
    }
    this.set({ selected: isSpan ? selected : null, following: false, revealed: selected });
  }

  /** @param {Api["StepPlace"]} step */
  showStep(step) {
    this.jump();
    const { recording, pid, tid } = step;
    this.set({ following: false, selected: null, news: "step", revealed: { recording, pid, tid } });
    this.#frameStep(step);
  }

  /**
   * @param {string} file
   * @param {number | null} line
   */
  showSource(file, line) {
    this.jump();
    this.set({ place: { file, line }, tab: "source" });
  }

  /**
   * Picks these fields, and goes to the first match from the view on; or to the next, if they are
   * the same. Filters would hide some of what was clicked, so they are lifted.
   * @param {Picked} picked
   */
  pick(picked) {
    this.jump();
    /** @param {Picked} fields */
    const spelled = (fields) => JSON.stringify(Object.entries(fields).sort());
    if (spelled(picked) !== spelled(this.picked)) this.set({ picked, selected: null });
    if (this.filters.hidden.length || this.filters.shortest)
      this.filter({ hidden: [], shortest: 0 });
    this.dispatchEvent(new Event("find"));
  }

  /** @param {Overview} overview */
  receive(overview) {
    const before = this.overview;
    const { live } = overview.summary;
    this.set({ overview });
    if (!before) this.set({ following: live });
    // A live recording starts empty, so its first view is chosen again when spans arrive.
    if (!before || (this.following && !before.windows.length)) this.#showFirstView();
    else if (this.following) this.#showNewest();
    if (!live) this.set({ following: false });
  }

  /**
   * @param {number} start
   * @param {number} end
   */
  show(start, end) {
    this.set({ following: false });
    this.#move(start, end);
  }

  showAll() {
    this.frame({ start: 0, end: this.loaded.duration }, 0.01);
  }

  /** @param {Interval} range */
  frame(range, margin = 0.1) {
    this.jump();
    this.set({ following: false });
    this.#frame(range, margin);
  }

  /** @param {number} by */
  pan(by) {
    this.show(this.view.start + by, this.view.end + by);
  }

  /**
   * `anchor` is the share of the width that stays put.
   * @param {number} factor
   * @param {number} anchor
   */
  zoom(factor, anchor) {
    const length = this.#allowedLength(this.length * factor);
    const start = this.view.start + anchor * (this.length - length);
    this.show(start, start + length);
  }

  /**
   * Returns whether there is a window in that direction.
   * @param {number} direction
   */
  stepWindow(direction) {
    const { windows } = this.loaded;
    const centre = this.view.start + this.length / 2;
    const here = this.windowIndex;
    const beyond =
      direction > 0
        ? windows.find(({ start }) => start > centre)
        : windows.findLast(({ end }) => end < centre);
    const next = here < 0 ? beyond : windows[here + direction];
    if (next ?? windows[here]) this.frame(next ?? windows[here]);
    return Boolean(next);
  }

  /** As when the page opens. */
  resetView() {
    this.set({ following: this.loaded.summary.live, step: null });
    this.#showFirstView();
  }

  toggleFollowing() {
    this.set({ following: this.loaded.summary.live && !this.following });
    if (this.following) this.#showNewest();
  }

  #showFirstView() {
    const { windows, duration, mostlyGaps, summary, typical, step } = this.loaded;
    if (step) {
      this.#frameStep(step);
    } else if (typical) {
      const parts = (mostlyGaps ? windows : [typical]).map(({ start, end }) => ({
        start: Math.max(start, typical.start),
        end: Math.min(end, typical.end),
      }));
      this.#frame(longestOf(parts), 0.02);
    } else if (mostlyGaps) {
      this.#frame(summary.live ? windows[windows.length - 1] : longestOf(windows), 0.1);
    } else {
      const usual = { start: summary.live ? Math.max(0, duration - LIVE_VIEW) : 0, end: duration };
      const missed = this.#spansMissedBy(usual);
      this.#frame(missed ?? usual, missed ? 0.1 : 0.01);
    }
    this.#followedLength = LIVE_VIEW;
    this.#hasMoved = false;
  }

  /**
   * The latest spans, if a view would show next to none: the target worked briefly, or is idle.
   * @param {Interval} view
   */
  #spansMissedBy({ start, end }) {
    const { windows } = this.loaded;
    const shown = windows.reduce(
      (sum, w) => sum + Math.max(0, w.end - Math.max(w.start, start)),
      0,
    );
    if (!windows.length || shown >= MIN_VISIBLE * (end - start)) return null;
    const last = windows[windows.length - 1];
    return { start: Math.max(last.start, last.end - LIVE_VIEW), end: last.end };
  }

  #showNewest() {
    const { windows, duration, mostlyGaps, step } = this.loaded;
    if (step && !this.#hasMoved) return this.#frameStep(step);
    const newest = { start: Math.max(0, duration - this.#followedLength), end: duration };
    const missed = !this.#hasMoved && this.#spansMissedBy(newest);
    // From close by, the newest moment is nearly always a gap.
    if (mostlyGaps && this.length < LONGEST_WINDOW_VIEW)
      this.#frame(windows[windows.length - 1], 0.1);
    else if (missed) this.#frame(missed, 0.1);
    else this.#move(newest.start, newest.end);
  }

  /** @param {Api["StepPlace"]} step */
  #frameStep(step) {
    this.markStep(step);
    this.#frame(this.located(step), STEP_MARGIN);
  }

  /**
   * Chooses a step, and leaves the view where it is.
   * @param {Api["StepPlace"]} step
   */
  markStep(step) {
    const [whose, before] = [this.stripOf ?? this.strip, this.step];
    const { recording, pid, rank, index } = step;
    // The strip must be the one that has it.
    const isInStrip = whose?.recording === recording && (whose.pid ?? pid) === pid;
    if (!isInStrip) this.set({ stripOf: { recording, pid: rank === null ? pid : null } });
    if (before?.start_ns !== step.start_ns || before.pid !== pid) this.set({ step });
    const { first = index, last = index } = this.stripRange ?? {};
    const by = index < first || index > last ? index - Math.round((first + last) / 2) : 0;
    if (by) this.set({ stripRange: { first: Math.max(first + by, 0), last: last + by } });
  }

  /**
   * @param {Interval} range
   * @param {number} margin
   */
  #frame({ start, end }, margin) {
    this.#move(start - margin * (end - start), end + margin * (end - start));
  }

  /**
   * @param {number} start
   * @param {number} end
   */
  #move(start, end) {
    const length = this.#allowedLength(end - start);
    const reach = (0.5 - OVERHANG) * length;
    const centre = Math.min(Math.max((start + end) / 2, reach), this.loaded.duration - reach);
    if (!this.following) [this.#followedLength, this.#hasMoved] = [length, true];
    this.set({ view: { start: centre - length / 2, end: centre + length / 2 } });
  }

  /** @param {number} length */
  #allowedLength(length) {
    return Math.min(Math.max(length, SHORTEST_VIEW), 1.02 * this.loaded.duration);
  }
}
