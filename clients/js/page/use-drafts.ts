import type { FileUIPart } from "ai";
import { useState } from "react";
import type { Message } from "./server.ts";

export interface Draft {
  text: string;
  files: FileUIPart[];
}

export const EMPTY_DRAFT: Draft = { text: "", files: [] };

export function draftOf({ parts }: Message): Draft {
  return {
    text: parts.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n\n"),
    files: parts.filter((part) => part.type === "file"),
  };
}

/** Keeps a draft for each chat, and gives the open one's. A callback stays bound to its chat. */
export function useDrafts(chatId: string) {
  const [drafts, setDrafts] = useState(new Map<string, Draft>());
  const change = (next: (draft: Draft) => Draft) =>
    setDrafts((all) => new Map(all).set(chatId, next(all.get(chatId) ?? EMPTY_DRAFT)));
  return {
    draft: drafts.get(chatId) ?? EMPTY_DRAFT,
    onDraft: (draft: Draft) => change(() => draft),
    onUnsent: (messages: Message[]) => change((draft) => joined([...messages.map(draftOf), draft])),
  };
}

function joined(drafts: Draft[]): Draft {
  return {
    text: drafts.flatMap(({ text }) => text || []).join("\n\n"),
    files: drafts.flatMap(({ files }) => files),
  };
}
