/** GitHub's tables drop the cells past the last column, which a `|` in code or maths gives rise to. */

import type { MarkdownIt, StateCore, Token } from "markdown-it";

const BAR = /(?<!\\)\|/;
/** Maths, an escape or code, in which a bar is text; or else a bar that ends a cell. */
const SPAN_OR_BAR = /\\\(.*?\\\)|\$(?!\s)[^$`]+(?<!\s)\$(?!\d)|\\.|(`+)[^`]+\1|\|/g;

function refill(cells: Token[], line: string): void {
  const row = line
    .replace(/^[\s>]*\|?/, "")
    .trimEnd()
    .replace(/(?<!\\)\|$/, "");
  if (row.split(BAR).length <= cells.length) return;
  const texts = row.replace(SPAN_OR_BAR, (found) => (found === "|" ? "\n" : found)).split("\n");
  // What is still left over goes in the last column.
  texts.push(texts.splice(cells.length - 1).join("|"));
  cells.forEach(
    (cell, index) => (cell.content = (texts[index] ?? "").trim().replaceAll("\\|", "|")),
  );
}

function keepCells({ src, tokens }: StateCore): void {
  const lines = src.split("\n");
  let start = 0;
  tokens.forEach(({ type }, index) => {
    if (type === "tr_open") start = index;
    if (type !== "tr_close" || tokens[index - 1]!.type !== "td_close") return;
    const cells = tokens.slice(start, index).filter(({ type }) => type === "inline");
    refill(cells, lines[tokens[start]!.map![0]]!);
  });
}

export function tables(parser: MarkdownIt): void {
  parser.core.ruler.after("block", "keep_cells", keepCells);
}
