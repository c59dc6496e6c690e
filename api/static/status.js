// Says whether what is shown is live, how its job ended, and what to do once the server is gone.

import { button, byId, element, fill, titled } from "./dom.js";
import { duration } from "./format.js";
import { hint } from "./hint.js";

/** @param {string} unixNs */
export function clockTime(unixNs) {
  const time = new Date(Number(unixNs) / 1e6);
  const isToday = time.toDateString() === new Date().toDateString();
  return isToday ? time.toLocaleTimeString() : time.toLocaleString();
}

/** @param {Api["ProcessEnd"]} end */
const hasFailed = (end) => Boolean(end.exit_code || end.signal);

/** @param {Api["ProcessEnd"]} end */
function fateOf({ exited, exit_code: code, signal, out_of_memory: lackedMemory }) {
  if (lackedMemory) return "was killed by the kernel for lack of memory";
  if (signal) return `was killed by ${signal}`;
  if (code !== null) return `exited with status ${code}`;
  return exited ? "exited" : "was still running when tracing ended";
}

/** @param {Api["ProcessEnd"][]} ends */
function describeEnds(ends) {
  const isOneJob = ends.filter((end) => end.is_root).length === 1;
  /** @param {Api["ProcessEnd"]} end */
  const who = ({ is_root: isRoot, rank, pid, name }) =>
    `${isRoot && isOneJob ? "The job" : rank === null ? "A process" : `Rank ${rank}`} (${name}, ${pid})`;
  return ends.map((end) => `${who(end)} ${fateOf(end)}.`).join(" ");
}

/**
 * A word for the header, its tone, and a sentence on it.
 * @param {State} state
 * @returns {[word: string, tone: string, sentence: string]}
 */
function describe({ connection, loaded: { statuses, isGrowing } }) {
  const until = clockTime(String(Math.max(...statuses.map((each) => Number(each.until_ns)))));
  if (connection === "lost" && isGrowing) {
    return ["no connection", "bad", `The job's state is unknown. This page ends at ${until}.`];
  }
  const snapshot = statuses.length === 1 && statuses[0].snapshot;
  const ends = statuses.flatMap((status) => status.ends);
  if (snapshot) {
    const length = `${duration(snapshot.length_ns)} long${isGrowing ? " and still growing" : ""}`;
    const fates = describeEnds(ends.filter((end) => end.exited));
    const words = `Snapshot taken at ${clockTime(snapshot.taken_ns)}, ${length}.`;
    return ["snapshot", "", `${words} Cause: ${snapshot.cause} ${fates}`];
  }
  if (statuses.some(({ state }) => state === "live")) return ["live", "good", ""];
  if (statuses.some(({ state }) => state === "interrupted")) {
    return ["not closed", "bad", `The recording stops at ${until}; the job's end is not in it.`];
  }
  const failed = ends.filter(hasFailed);
  const told = statuses.length > 1 && failed.length ? failed.slice(0, 8) : ends.slice(0, 8);
  const sentence = `${describeEnds(told)} The recording ended at ${until}.`.trim();
  if (failed.length) return [failed[0].signal ? "killed" : "failed", "bad", sentence];
  return [ends.length && ends.every((end) => end.exited) ? "exited" : "ended", "", sentence];
}

/**
 * What follows from the server's absence, with the command that brings it back.
 * @param {State} state
 * @returns {Content}
 */
function wayOn({ connection, hasTargets, loaded }) {
  if (connection === "open") return null;
  if (hasTargets) return "The daemon does not answer. This page goes on when it does.";
  const command = `tracer serve ${loaded.statuses.map((each) => each.path_word).join(" ")}`;
  const code = element("code", command);
  const copy = button(".link", "Copy", async () => {
    getSelection()?.selectAllChildren(code);
    // Only a page on loopback or with TLS has the clipboard.
    const copying = navigator.clipboard?.writeText(command).then(() => true);
    hint((await copying?.catch(() => false)) ? "Copied." : "Press Ctrl+C to copy it.");
  });
  const words =
    connection === "closed"
      ? "tracer has ended, and this page holds the final totals. To look further, run "
      : "The server does not answer: the connection is cut, or tracer was stopped. If it was, run ";
  return [words, code, " ", copy];
}

/** @param {State} state */
export function connectStatus(state) {
  const [badge, line] = [byId("live"), byId("status")];
  let wasGrowing = false;
  state.on(["shown"], () => (wasGrowing = false));
  state.on(["overview", "connection"], () => {
    badge.hidden = line.hidden = !state.overview;
    if (!state.overview) return;
    const [word, tone, sentence] = describe(state);
    wasGrowing ||= state.overview.isGrowing;
    fill(badge, word);
    titled(badge, sentence).className = line.className = tone;
    // That a recording which was opened as a finished one has ended is no news.
    const isNews = wasGrowing || word === "snapshot" || (tone === "bad" && word !== "not closed");
    const parts = [isNews && sentence, wayOn(state)].filter(Boolean);
    const fresh = element(
      "span",
      parts.map((part) => element("span", part, " ")),
    );
    if (fresh.textContent !== line.textContent) fill(line, fresh); // or a selection would be lost
    line.hidden = !parts.length;
    // These need the server for everything they do.
    for (const id of ["finder", "open-filters"]) byId(id).inert = state.connection === "closed";
  });
}
