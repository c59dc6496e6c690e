// Just enough of Python's syntax to colour it.

import { element } from "./dom.js";

const LONGEST_LINE = 2000;
const KEYWORDS =
  "and as assert async await break class continue def del elif else except False finally for " +
  "from global if import in is lambda None nonlocal not or pass raise return True try while " +
  "with yield";
const TOKEN = new RegExp(
  [
    "(?<comment>#.*)",
    `(?<long>"""|''')`,
    String.raw`(?<string>"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?)`,
    String.raw`(?<keyword>\b(?:${KEYWORDS.replaceAll(" ", "|")})\b)`,
    String.raw`(?<literal>\b\d[\w.]*)`,
  ].join("|"),
  "s",
);

/**
 * A function for the lines of one file, in order.
 * @returns {(line: string) => Content[]}
 */
export function highlighter() {
  /** @type {string | null} */
  let quotes = null; // of a string that goes on from an earlier line
  return (line) => {
    /** @type {Content[]} */
    const parts = [];
    let rest = line.slice(0, LONGEST_LINE).replaceAll("\t", "    ");
    /**
     * @param {number} length
     * @param {string} [kind]
     */
    const take = (length, kind) => {
      parts.push(kind ? element(`span.${kind}`, rest.slice(0, length)) : rest.slice(0, length));
      rest = rest.slice(length);
    };
    while (rest) {
      if (quotes) {
        const end = rest.indexOf(quotes);
        take(end < 0 ? rest.length : end + 3, "string");
        if (end >= 0) quotes = null;
        continue;
      }
      const found = TOKEN.exec(rest);
      take(found?.index ?? rest.length);
      if (!found) break;
      const kind = Object.entries(found.groups ?? {}).find(([, text]) => text)?.[0];
      if (kind === "long") quotes = found[0];
      take(found[0].length, quotes ? "string" : kind);
    }
    return line.length > LONGEST_LINE ? [...parts, "…"] : parts;
  };
}
