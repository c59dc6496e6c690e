// Loads recordings, overviews and pictures from the server into the state.

import { NoAnswer, Refusal, get, messageOf, oneAtATime, resumeAsking } from "./client.js";
import { readDevices } from "./devices.js";
import { hint } from "./hint.js";
import { readOverview, readPicture } from "./model.js";
import { selectionOf } from "./selection.js";

const POLL_MS = 1500;
const SILENCE_MS = 20_000; // a cut cable gives no error, only silence
const LIST_EVERY_MS = 4000;
const HOTTEST_EVERY_MS = 5000;
const [FIRST_TIMEOUT_MS, TIMEOUT_MS] = [30, 400];
const BAR_WIDTH = 2; // at least, in the strip of steps
const MAX_BUCKETS = 8192;
const MARGIN = 0.25; // of the view, fetched on each side so that a pan has something to show

export class Loader {
  #state;
  #width;
  /** @type {Record<string, number>} */
  #timers = {};
  #hottestAt = -Infinity;
  /** @type {number | undefined} */
  #steps; // how many the strip was last loaded for
  /** @type {Picture[]} */
  #held = []; // for when the server has ended, the closest first
  loadPicture = oneAtATime(() => this.#reporting(() => this.#fetchPicture()));
  loadStrip = oneAtATime(() => this.#reporting(() => this.#fetchStrip()));
  #loadOverview = oneAtATime(() => this.#reporting(() => this.#fetchOverview()));

  /**
   * `width()` gives the view's width in pixels.
   * @param {State} state
   * @param {() => number} width
   */
  constructor(state, width) {
    this.#state = state;
    this.#width = width;
    state.on(["view", "filters", "query", "picked"], this.loadPicture);
    state.on(["range"], () => state.isSearching && !state.range?.isGrowing && this.loadPicture());
    state.on(["shown"], this.#loadOverview);
    state.on(["connection"], () => state.connection === "lost" && this.#retry());
    state.on(["stripOf", "stripRange"], this.loadStrip);
    state.on(["overview"], () => {
      const steps = state.overview?.summary.steps?.steps;
      if (steps && steps !== this.#steps) this.loadStrip();
      this.#steps = steps;
    });
  }

  /**
   * The step with this index. Of several ranks, the slowest is taken.
   * @param {number} index
   * @param {Whose | null} whose
   */
  async findStep(index, whose) {
    const { shown } = this.#state;
    const { bars } = await get("steps", { ...this.#aboutSteps(whose), first: index, last: index });
    return (shown === this.#state.shown && (bars[0]?.longest ?? bars[0]?.left_out)) || null;
  }

  /** @param {number} index */
  goToStep(index) {
    return this.#reporting(async () => {
      if (!this.#state.overview?.summary.steps) return hint("This recording has no steps.");
      const step = index >= 0 && (await this.findStep(index, this.#state.stripOf));
      if (step) this.#state.showStep(step);
      else hint(`There is no step ${index}.`);
    });
  }

  /** @param {Whose | null} whose */
  #aboutSteps(whose) {
    return { recording: this.#state.shown, of_recording: whose?.recording, of_pid: whose?.pid };
  }

  async #fetchStrip() {
    const { overview, shown, stripOf, stripRange } = this.#state;
    if (!overview?.summary.steps) return;
    const buckets = Math.min(4096, Math.max(100, Math.round(this.#width() / BAR_WIDTH)));
    const strip = await get("steps", { ...this.#aboutSteps(stripOf), ...stripRange, buckets });
    if (shown === this.#state.shown) this.#state.set({ strip });
  }

  /**
   * `wanted` are the ids to show, if they exist.
   * @param {number[]} wanted
   */
  start(wanted) {
    return this.#reporting(async () => {
      resumeAsking();
      this.#state.set({ connection: "open" });
      const daemon = get("targets").then(Boolean, () => false);
      const recordings = await get("recordings");
      this.#state.set({ hasTargets: await daemon, loggedIn: true, problem: null });
      this.#receiveList(recordings, wanted);
    });
  }

  /** @param {number} id */
  open(id) {
    return this.#reporting(async () => this.#receiveList(await get("recordings"), [id]));
  }

  /** Loads what the page shows of a closed recording. Returns whether it has all of that. */
  async loadFinal() {
    const state = this.#state;
    await this.#loadOverview();
    if (!state.overview || state.overview.isGrowing) return false;
    try {
      const [inView, whole] = await Promise.all([
        this.#pictureOf(state.view),
        this.#pictureOf({ start: 0, end: state.overview.duration }, MAX_BUCKETS),
        this.#fetchStrip(),
        this.#fetchHottest(),
      ]);
      this.#held = [inView, whole];
      return true;
    } catch (error) {
      this.#report(error);
      return false;
    }
  }

  /** Asks until the server answers again. */
  #retry() {
    if (this.#state.connection !== "lost" || !this.#state.loggedIn) return;
    this.#loadOverview();
    this.#later("retry", POLL_MS, () => this.#retry());
  }

  /**
   * @param {Api["RecordingEntry"][]} recordings
   * @param {number[] | null} wanted
   */
  #receiveList(recordings, wanted) {
    const state = this.#state;
    if (JSON.stringify(recordings) !== JSON.stringify(state.recordings)) state.set({ recordings });
    const readable = recordings.filter((entry) => entry.state !== "unreadable");
    const ids = (readable.length ? readable : recordings).map(({ id }) => id);
    const kept = (wanted ?? []).filter((id) => recordings.some((entry) => entry.id === id));
    // What `tracer serve` was given belongs together. A daemon's recordings do not.
    const newest = recordings.findLast((entry) => entry.state === "live")?.id ?? ids.at(-1);
    const shown = kept.length ? kept : ids.filter((id) => !state.hasTargets || id === newest);
    if (String(shown) !== String(state.shown) || !state.shown) state.choose(shown);
    else if (!state.overview) this.#loadOverview();
    if (!state.hasTargets && recordings.length) return;
    const again = async () => this.#receiveList(await get("recordings"), state.shown);
    const keepAsking = () => {
      this.#later("list", LIST_EVERY_MS, keepAsking); // even if this fails: a daemon comes back
      this.#reporting(again);
    };
    this.#later("list", LIST_EVERY_MS, keepAsking);
  }

  async #fetchPicture() {
    const state = this.#state;
    const { overview, view, shown } = state;
    if (!overview) return;
    const held = this.#held.find(
      ({ covers }) => covers.start <= view.start && view.end <= covers.end,
    );
    const picture = state.connection === "closed" ? held : await this.#pictureOf(view);
    if (picture && shown === state.shown) state.set({ picture, problem: null });
  }

  /** @param {Interval} view */
  async #pictureOf(view, width = this.#width()) {
    const state = this.#state;
    const { loaded: overview, filters, isSearching } = state;
    const margin = MARGIN * (view.end - view.start);
    const range = { start: view.start - margin, end: view.end + margin };
    const scope = state.scope(range);
    const buckets = Math.min(MAX_BUCKETS, Math.max(100, Math.round(width)));
    const whole = { ...scope, buckets, frames: filters.frames };
    const filtered = { ...whole, hide: filters.hidden.join(), shortest_ns: filters.shortest };
    const { frames: _, ...ofDevices } = filtered;
    const isFiltered = filters.hidden.length > 0 || filters.shortest > 0;
    const onlyMatches = isSearching && filters.onlyMatches;
    const selected = { ...filtered, ...selectionOf(state), samples: "selected" };
    const [answer, visible, found, devices, foundRuns] = await Promise.all([
      get("timeline", whole),
      isFiltered && !onlyMatches ? get("timeline", filtered) : null,
      isSearching
        ? get("timeline", onlyMatches ? selected : { ...selected, frames: "none" })
        : null,
      overview.hasDevices ? get("devices", ofDevices) : null,
      overview.hasDevices && isSearching
        ? get("devices", { ...ofDevices, ...selectionOf(state) })
        : null,
    ]);
    const covers = {
      ...range,
      end: Math.min(range.end, overview.isGrowing ? overview.duration : Infinity),
    };
    const picture = readPicture(
      answer,
      onlyMatches ? found : visible,
      found,
      overview.origin,
      covers,
    );
    const lanes = readDevices(devices, foundRuns, onlyMatches, overview.origin, state.query);
    for (const [key, lane] of lanes) picture.tracks.set(key, lane);
    picture.complete &&= devices?.complete ?? true;
    return picture;
  }

  async #fetchOverview() {
    const state = this.#state;
    const { shown, overview: before } = state;
    if (!shown?.length || state.connection === "closed") return;
    if (before?.isGrowing) this.#later("overview", POLL_MS, this.#loadOverview); // if this fails
    const timeout = before ? TIMEOUT_MS : FIRST_TIMEOUT_MS;
    const silence = setTimeout(
      () => before?.isGrowing && state.set({ connection: "lost" }),
      SILENCE_MS,
    );
    const overview = readOverview(
      await get("overview", { recording: shown, patience_ms: timeout }).finally(() =>
        clearTimeout(silence),
      ),
    );
    if (shown !== state.shown) return;
    const wasLost = state.connection === "lost";
    state.receive(overview);
    state.set({ connection: "open" });
    const live = overview.isGrowing;
    if (!before || before.isGrowing || wasLost) this.loadPicture();
    if (before?.isGrowing && !live && state.recordings.length > 1) {
      this.#reporting(async () => this.#receiveList(await get("recordings"), state.shown));
    }
    // The first picture goes before the rest of a large recording is read.
    if (!before) await this.#pictureLoaded();
    if (overview.readShare < 1) return void this.#loadOverview();
    if (live) this.#later("overview", POLL_MS, this.#loadOverview);
    else clearTimeout(this.#timers.overview);
    const due =
      performance.now() - this.#hottestAt > HOTTEST_EVERY_MS || !state.hottest?.rows.length;
    if (!live || (due && !state.selected && state.tab === "details"))
      this.#reporting(() => this.#fetchHottest());
  }

  async #fetchHottest() {
    const { shown } = this.#state;
    this.#hottestAt = performance.now();
    const hottest = await get("hottest-lines", { recording: shown, limit: 25 });
    if (shown === this.#state.shown) this.#state.set({ hottest });
  }

  #pictureLoaded() {
    return new Promise((resolve) => {
      for (const field of ["picture", "problem", "shown", "overview", "connection", "refused"]) {
        this.#state.addEventListener(field, resolve, { once: true });
      }
    });
  }

  /**
   * Queries take CPU from the traced job, so a tab that nobody sees makes none.
   * @param {string} name
   * @param {number} delay
   * @param {() => unknown} work
   */
  #later(name, delay, work) {
    clearTimeout(this.#timers[name]);
    this.#timers[name] = setTimeout(
      () => (document.hidden ? this.#later(name, delay, work) : work()),
      delay,
    );
  }

  /** @param {() => Promise<void>} work */
  async #reporting(work) {
    try {
      await work();
    } catch (error) {
      this.#report(error);
    }
  }

  /** @param {unknown} error */
  #report(error) {
    const state = this.#state;
    if (error instanceof Refusal && error.status === 401) {
      state.set({ loggedIn: false });
      state.dispatchEvent(new Event("refused"));
    } else if (state.connection === "closed") {
      hint(messageOf(error));
    } else if (error instanceof NoAnswer && state.overview) {
      state.set({ connection: "lost" });
    } else {
      state.set({ problem: messageOf(error) });
    }
  }
}
