import type { FileUIPart, UIMessage } from "ai";
import type { Author, ManywireTransport, MessageMetadata } from "../src/index.ts";
import type { UseRoomHelpers } from "../src/react.ts";

export type Message = UIMessage<MessageMetadata>;
export type Transport = ManywireTransport<Message>;
export type Chat = UseRoomHelpers<Message>;

/** What a user writes. */
export interface Content {
  text: string;
  files: FileUIPart[];
}

export function contentOf({ parts }: Message): Content {
  return {
    text: parts.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n\n"),
    files: parts.filter((part) => part.type === "file"),
  };
}

export function isBlank({ text, files }: Content): boolean {
  return text.trim() === "" && files.length === 0;
}

export function partsOf({ text, files }: Content): Message["parts"] {
  return text.trim() ? [...files, { type: "text", text: text.trimEnd() }] : files;
}

export function nameOf({ id, name }: Author): string {
  return name || id;
}

/** Whether someone else wrote it. A message that the server has yet to see has no author. */
export function isAnothers({ metadata }: Message, user: Author): boolean {
  return (metadata?.author ?? user).id !== user.id;
}
