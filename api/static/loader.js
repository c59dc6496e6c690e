// Keeps the state supplied from the server.

import { get } from "./client.js";
import { readOverview, readPicture } from "./model.js";

const POLL_MS = 1500;
const HOTTEST_EVERY_MS = 5000;
const MARGIN = 0.25; // of the view, fetched on each side so that a pan has something to show

export class Loader {
  #state;
  #width;
  #poll = null;
  #hottestAt = -Infinity;
  #wanted = false;
  busy = false;

  // `width()` gives the view's width in pixels.
  constructor(state, width) {
    this.#state = state;
    this.#width = width;
    state.on(["view", "overview"], () => this.loadPicture());
    state.on(["recording"], () => this.#loadOverview());
  }

  async start() {
    await this.#reporting(async () => {
      this.#state.set({ recordings: await get("recordings") });
      await this.#loadOverview();
    });
  }

  // One request at a time: while it is out, only the latest wish is kept.
  async loadPicture() {
    this.#wanted = true;
    if (this.busy) return;
    this.busy = true;
    await null; // let the change that woke us finish
    while (this.#wanted && this.#state.overview) {
      this.#wanted = false;
      await this.#reporting(() => this.#fetchPicture());
    }
    this.busy = false;
  }

  async #fetchPicture() {
    const { overview, view, length, recording } = this.#state;
    const unix = (time) => {
      const ns = overview.origin + BigInt(Math.round(time));
      return ns < 0n ? 0n : ns;
    };
    const answer = await get("timeline", {
      recording,
      start_ns: unix(view.start - MARGIN * length),
      end_ns: unix(view.end + MARGIN * length),
      buckets: Math.min(8192, Math.max(100, Math.round(this.#width()))),
    });
    if (recording !== this.#state.recording) return;
    this.#state.set({ picture: readPicture(answer, overview.origin), problem: null });
  }

  async #loadOverview() {
    const state = this.#state;
    const { recording } = state;
    await this.#reporting(async () => {
      const overview = readOverview(await get("overview", { recording }));
      if (recording !== state.recording) return;
      state.receive(overview);
      const due = performance.now() - this.#hottestAt > HOTTEST_EVERY_MS;
      if (due || !state.hottest?.rows.length || !overview.summary.live) {
        this.#hottestAt = performance.now();
        const hottest = await get("hottest-lines", { recording });
        if (recording === state.recording) state.set({ hottest });
      }
    });
    this.#pollLater();
  }

  #pollLater() {
    clearTimeout(this.#poll);
    if (!this.#state.overview?.summary.live) return;
    // Queries take CPU from the traced job, so a tab that nobody sees makes none.
    this.#poll = setTimeout(
      () => (document.hidden ? this.#pollLater() : this.#loadOverview()),
      POLL_MS,
    );
  }

  async #reporting(work) {
    try {
      await work();
    } catch (error) {
      this.#state.set({ problem: error.message });
    }
  }
}
