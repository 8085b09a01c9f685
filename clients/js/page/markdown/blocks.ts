/** What the page's own block rules share. */

import type { StateBlock, Token } from "markdown-it";

/** Returns a line's text, without its indent or the marks of the blocks around it. */
export function lineAt(state: StateBlock, line: number): string {
  return state.src.slice(state.bMarks[line]! + state.tShift[line]!, state.eMarks[line]).trimEnd();
}

/** Makes one token of the lines from `first` up to `next`, where parsing goes on. */
export function takeLines(state: StateBlock, type: string, first: number, next: number): Token {
  const token = state.push(type, "", 0);
  token.map = [first, next];
  state.line = next;
  return token;
}
