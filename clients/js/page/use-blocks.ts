import type { Token } from "marked";
import { useEffect, useRef, useState } from "react";
import { lex } from "./lex.ts";

interface Parsed {
  text: string;
  blocks: Token[];
  /** How many blocks later text cannot change, and how many characters they cover. */
  settled: number;
  offset: number;
}

const NOTHING: Parsed = { text: "", blocks: [], settled: 0, offset: 0 };

/** An open block is parsed and laid out whole each time, so a long one is redrawn less often. */
const SHORT_BLOCK = 4_000;
const CHARACTERS_PER_MILLISECOND = 200;

/** The blocks of a growing text. Each update parses only the end, and keeps the other objects. */
export function useBlocks(source: string, isStreaming: boolean): Token[] {
  const text = source.replace(/\r\n?/g, "\n");
  const parsed = useRef(NOTHING);
  const dueAt = useRef(0);
  const [, wake] = useState({});

  if (text !== parsed.current.text && (!isStreaming || performance.now() >= dueAt.current)) {
    parsed.current = extend(text.startsWith(parsed.current.text) ? parsed.current : NOTHING, text);
    const open = text.length - parsed.current.offset;
    dueAt.current = open < SHORT_BLOCK ? 0 : performance.now() + open / CHARACTERS_PER_MILLISECOND;
  }
  useEffect(() => {
    if (text === parsed.current.text) return;
    const timer = setTimeout(wake, dueAt.current - performance.now(), {});
    return () => clearTimeout(timer);
  });
  return parsed.current.blocks;
}

function extend({ blocks, settled, offset }: Parsed, text: string): Parsed {
  const tail = lex(text.slice(offset));
  // A link definition may serve any block, so a text that has one is parsed whole.
  if (tail.some(({ type }) => type === "def")) {
    return { ...NOTHING, text, blocks: offset > 0 ? lex(text) : tail };
  }
  const all = [...blocks.slice(0, settled), ...tail];
  // The last block may yet join the one before it, as "2" does a list once it becomes "2. ".
  const open = tail.flatMap(({ type }, index) => (type === "space" ? [] : index)).at(-2) ?? 0;
  const closed = tail
    .slice(0, open)
    .map(({ raw }) => raw)
    .join("");
  if (!text.startsWith(closed, offset)) return { text, blocks: all, settled, offset };
  return { text, blocks: all, settled: settled + open, offset: offset + closed.length };
}
