/** Where the page departs from CommonMark, because models do not escape what they write. */

import type { MarkdownIt, StateBlock, StateCore, StateInline } from "markdown-it";
import { lineAt, takeLines } from "./blocks.ts";

const LINE_BREAK = /<br ?\/?>/iy;

/** A backslash in a word that has a drive, or a backslash before a letter: a path or a pattern. */
const LITERAL_BACKSLASH =
  /(?:(?<=(?:\b[a-z]:|\\[a-z])\S{0,200})|(?=\S{0,200}?\\[a-z]))\\(?:_+|\*(?=[.\\]))?/iy;

/** Python's special names, such as `__init__.py`. */
const DUNDER = /__(?:(?:init|main|name)__|[a-z]+__(?=\(|\.\w))/y;

/** Asterisks between two operands, as in `2*3*4` or `x**2`. */
const OPERATOR = /(?<=[a-z\d)])\*+[a-z\d(]/iy;

function matchAt(pattern: RegExp, text: string, position: number): string | undefined {
  pattern.lastIndex = position;
  return pattern.exec(text)?.[0];
}

function literal(state: StateInline, silent: boolean): boolean {
  const { src, pos } = state;
  const pattern = { "\\": LITERAL_BACKSLASH, _: DUNDER, "<": LINE_BREAK }[src[pos]!];
  const text = pattern && matchAt(pattern, src, pos);
  if (!text) return false;
  if (!silent && pattern === LINE_BREAK) state.push("hardbreak", "br", 0);
  else if (!silent) state.pending += text;
  state.pos += text.length;
  return true;
}

/** Takes a code block of Markdown whole, though the code blocks inside have the same fence. */
function fencedMarkdown(state: StateBlock, first: number, end: number): boolean {
  if (!/^```(markdown|md)$/i.test(lineAt(state, first))) return false;
  let [last, depth] = [first + 1, 1];
  for (; last < end; last++) {
    const line = lineAt(state, last);
    // The list item that holds the block has ended.
    if (line && state.sCount[last]! < state.blkIndent) break;
    if (/^```\w[^`]*$/.test(line)) depth++;
    else if (line === "```" && --depth === 0) break;
  }
  const token = takeLines(state, "fence", first, depth === 0 ? last + 1 : last);
  token.info = "markdown";
  token.content = state.getLines(first + 1, last, state.sCount[first]!, true);
  return true;
}

/** Gives a list's items the numbers that were written, unless they only repeat the first. */
function keepNumbers({ tokens }: StateCore): void {
  const firstByLevel = new Map<number, string>();
  for (const token of tokens) {
    const { type, level, info: number } = token;
    if (type === "ordered_list_open") firstByLevel.delete(level + 1);
    if (type !== "list_item_open" || !number) continue;
    if (!firstByLevel.has(level)) firstByLevel.set(level, number);
    else if (number !== firstByLevel.get(level)) token.attrSet("value", number);
  }
}

export function prose(parser: MarkdownIt): void {
  parser.core.ruler.after("block", "keep_numbers", keepNumbers);
  parser.block.ruler.before("fence", "fenced_markdown", fencedMarkdown);
  parser.inline.ruler.before("escape", "literal", literal);
  parser.inline.State = class extends parser.inline.State {
    override scanDelims(start: number, canSplitWord: boolean) {
      const run = super.scanDelims(start, canSplitWord);
      // It may still close emphasis, as in `**A**pple`.
      return matchAt(OPERATOR, this.src, start) ? { ...run, can_open: false } : run;
    }
  };
}
