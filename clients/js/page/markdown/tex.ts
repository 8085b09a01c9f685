/** Finds maths in all the delimiters that models use, and makes `math` tokens of it. */

import type { MarkdownIt, StateBlock, StateInline } from "markdown-it";
import { lineAt, takeLines } from "./blocks.ts";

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

/** What opens maths on lines of its own. An environment's name is the first group. */
const OPENER = /^(?:\$\$|\\\[|\\begin(\{(?:equation|align|gather|multline)\*?\}))/;

/** Takes maths that spans lines, before a line such as `=` or `- x` can start another block. */
function block(state: StateBlock, first: number, end: number, silent: boolean): boolean {
  const [opener, environment] = OPENER.exec(lineAt(state, first)) ?? [];
  const closer = environment ? `\\end${environment}` : opener?.replace("[", "]");
  if (!closer || lineAt(state, first).includes(closer, 2)) return false;
  let last = first + 1;
  while (last < end && !lineAt(state, last).includes(closer)) last++;
  const closing = last < end ? lineAt(state, last) : "";
  if (closing.slice(closing.indexOf(closer)) !== closer) return false;
  if (silent) return true;
  const source = state.getLines(first, last + 1, state.blkIndent, false).trim();
  takeLines(state, "math", first, last + 1).content = environment ? source : source.slice(2, -2);
  return true;
}

export function tex(parser: MarkdownIt): void {
  parser.inline.ruler.before("escape", "math", inline);
  parser.block.ruler.after("fence", "math", block, { alt: ["paragraph", "blockquote", "list"] });
}
