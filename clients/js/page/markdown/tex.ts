/** Finds maths in all the delimiters that models use, and makes `math` tokens of it. */

import type { MarkdownIt, StateBlock, StateInline } from "markdown-it";

/** In each pattern, the first group is the TeX. */
const INLINE = [
  /\$\$((?:\\.|[^\\$`])+)\$\$/sy,
  /\\\(((?:\\[^()]|[^\\])+)\\\)/y,
  // Without a space or an operator, as in `\[1\]`, these are escaped brackets.
  /\\\[(?=\s|[^\]]*?(?:[\^_=+]|\\[a-z]))((?:\\[^[\]]|[^\\])+)\\\]/y,
  // Pandoc's rule tells maths from prices: no space inside either dollar, and no digit after.
  /(?<![\w$])\$(?!\s|\d[\d.,]* \W?\p{L}{2})((?:\\.|[^\\$`\n])+)(?<!\s)\$(?![\w$])/uy,
  /\$ (?=[^$\n]*[\\^=])((?:\\.|[^\\$`\n])+) \$(?!\w)/y,
];

function inline(state: StateInline, silent: boolean): boolean {
  if (!"$\\".includes(state.src[state.pos]!)) return false;
  for (const pattern of INLINE) {
    pattern.lastIndex = state.pos;
    const match = pattern.exec(state.src);
    if (!match || pattern.lastIndex > state.posMax) continue;
    if (!silent) {
      const token = state.push("math", "", 0);
      token.content = match[1]!;
      token.block = /^(\$\$|\\\[)/.test(match[0]);
    }
    state.pos = pattern.lastIndex;
    return true;
  }
  return false;
}

/** Takes maths that spans lines, before a line such as `=` or `- x` can start another block. */
function block(state: StateBlock, first: number, end: number, silent: boolean): boolean {
  const lineAt = (line: number) =>
    state.src.slice(state.bMarks[line]! + state.tShift[line]!, state.eMarks[line]).trimEnd();
  const closer = { $$: "$$", "\\[": "\\]" }[lineAt(first).slice(0, 2)];
  if (!closer || lineAt(first).includes(closer, 2)) return false;
  let last = first + 1;
  while (last < end && !lineAt(last).includes(closer)) last++;
  if (last === end || lineAt(last).indexOf(closer) !== lineAt(last).length - 2) return false;
  if (silent) return true;
  const token = state.push("math", "", 0);
  state.line = last + 1;
  token.map = [first, state.line];
  token.content = state.getLines(first, state.line, state.blkIndent, false).trim().slice(2, -2);
  return true;
}

export function tex(parser: MarkdownIt): void {
  parser.inline.ruler.before("escape", "math", inline);
  parser.block.ruler.after("fence", "math", block, { alt: ["paragraph", "blockquote", "list"] });
}
