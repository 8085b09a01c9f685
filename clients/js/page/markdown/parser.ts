import { footnote } from "@mdit/plugin-footnote";
import { tasklist } from "@mdit/plugin-tasklist";
import MarkdownIt, { type Env, type Token } from "markdown-it";
import cjkFriendly from "markdown-it-cjk-friendly";
import { prose } from "./prose.ts";
import { tables } from "./tables.ts";
import { tex } from "./tex.ts";

const parser = new MarkdownIt({ linkify: true })
  .use(cjkFriendly)
  .use(footnote)
  .use(tasklist, { label: false })
  .use(tex)
  .use(prose)
  .use(tables)
  // These rules drop the notes and definitions that nothing refers to, and read `^[a-z]` as a note.
  .disable(["footnoteTail", "strip_references", "footnoteInline"]);

export interface Outline {
  /** The source of each top-level block. */
  blocks: string[];
  /** The text's link and footnote definitions as JSON, since any block may refer to them. */
  definitions: string;
}

/** Splits a text into blocks. That is quick, since it leaves what is inside them unparsed. */
export function outline(source: string): Outline {
  const text = source.replace(/\r\n?/g, "\n");
  const [tokens, env]: [Token[], Env] = [[], {}];
  parser.block.parse(text, parser, env, tokens);
  const starts = tokens.flatMap(({ level, map }) => (level === 0 && map?.[0] ? map[0] : []));
  const lines = text.split("\n");
  return {
    blocks: [0, ...starts].map((start, index) => lines.slice(start, starts[index]).join("\n")),
    definitions: JSON.stringify(env),
  };
}

export function parse(block: string, definitions: string): Token[] {
  return parser.parse(block, JSON.parse(definitions));
}
