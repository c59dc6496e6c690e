// The server of `attach` and `run` ends with them. It first waits for us to load the final data.

import { holdAnswers, stopAsking, waitForEnd } from "./client.js";

const EXTRAS_MS = 3000; // somebody is waiting at the terminal

/**
 * @param {State} state
 * @param {() => Promise<boolean>} loadFinal Whether it has loaded the totals and the pictures.
 * @param {Tab[]} tabs
 */
export function watchForEnd(state, loadFinal, tabs) {
  let isWatching = false;

  /** Rendering a tab asks for all that it needs, and the answers are held. */
  async function loadTabs() {
    /** @param {Tab} tab */
    const load = (tab) => tab.render(state).catch(() => null);
    await Promise.all(tabs.filter((tab) => tab.name === state.tab).map(load));
    const others = async () => {
      for (const tab of tabs) await load(tab);
    };
    await Promise.race([others(), new Promise((resolve) => setTimeout(resolve, EXTRAS_MS))]);
  }

  state.on(["overview"], async () => {
    if (isWatching || !state.overview?.summary.live) return;
    isWatching = true;
    /** @type {(() => void) | null} */
    let release;
    try {
      release = await waitForEnd();
    } catch {
      isWatching = false;
      return state.set({ connection: "lost" });
    }
    if (!release) return; // and we do not ask again
    holdAnswers();
    const isFinal = await loadFinal();
    if (isFinal) {
      await loadTabs();
      stopAsking();
      state.set({ connection: "closed" });
    }
    release();
    isWatching = false;
  });
}
