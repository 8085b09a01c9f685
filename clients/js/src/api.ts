import { generateId, type FileUIPart, type UIMessage } from "ai";
import type { Channel, OnProgress } from "./channels.ts";
import { Connection, type ConnectionOptions } from "./connection.ts";
import { fromBase64, passiveType, toBase64 } from "./files.ts";
import type { ChatPage, ChatQuery, ChatSummary, Feedback, HistoryPage, Rating } from "./frames.ts";
import { withDefaults, type SendDefaults } from "./frames.ts";

/** Text, or a message's parts. Posting the same `id` again adds nothing. */
export type Post<Message extends UIMessage> =
  string | (Pick<Message, "parts"> & Partial<Pick<Message, "id" | "metadata">>);

export interface UploadOptions {
  /** Starts again from 0 after a lost link, and gets 1 once the file is stored. */
  onProgress?: OnProgress | undefined;
  signal?: AbortSignal | undefined;
}

interface FilePiece {
  mediaType: string;
  filename: string | null;
  size: number;
  data: string;
}

/** The requests that have one result. Each is repeated while the server cannot be reached. */
export class ChatApi<Message extends UIMessage> {
  /** @internal */
  readonly connection: Connection;
  /** @internal */
  readonly defaults: SendDefaults;

  constructor(channel: Channel, options: ConnectionOptions & SendDefaults) {
    this.defaults = options;
    this.connection = new Connection(channel, options);
  }

  /** The names that `agent` may be. A new chat gets the first unless it names another. */
  agents(): Promise<string[]> {
    return this.connection.call({ type: "agents" });
  }

  /** A page of the user's chats, newest first. */
  list(query: ChatQuery = {}): Promise<ChatPage> {
    return this.connection.call({ type: "list", ...query });
  }

  /** A chat's title, agent, times and metadata, and whether a run is live. */
  describe(chatId: string): Promise<ChatSummary> {
    return this.connection.call({ type: "describe", id: chatId });
  }

  rename(chatId: string, title: string): Promise<ChatSummary> {
    return this.connection.call({ type: "rename", id: chatId, title });
  }

  /** Erases a chat. */
  async delete(chatId: string): Promise<void> {
    await this.connection.call({ type: "delete", id: chatId });
  }

  /** The chat's messages, oldest first, without the answer that is being written. */
  history(chatId: string, page: HistoryPage = {}): Promise<Message[]> {
    return this.connection.call({ type: "history", id: chatId, ...page });
  }

  /** Adds a user's message that starts and stops no run, and returns it as it was stored. */
  async post(
    chatId: string,
    post: Post<Message>,
    options: { body?: object } = {},
  ): Promise<Message> {
    const given = typeof post === "string" ? { parts: [{ type: "text", text: post }] } : post;
    const message = { ...given, id: ("id" in given && given.id) || generateId(), role: "user" };
    const body = await withDefaults(options.body, { body: this.defaults.body });
    return this.connection.call({ type: "post", id: chatId, message, body });
  }

  /** Every version of the message at this place, oldest first. */
  versions(chatId: string, messageId: string): Promise<Message[]> {
    return this.connection.call({ type: "versions", id: chatId, messageId });
  }

  /** Makes the chat show another version of a message, counted from 0, and what followed it. */
  async select(chatId: string, messageId: string, version: number): Promise<void> {
    await this.connection.call({ type: "select", id: chatId, messageId, version });
  }

  /** Sets this user's feedback on a message. `null` takes it back. */
  async rate(chatId: string, messageId: string, rating: Rating | null, comment?: string) {
    await this.connection.call({ type: "rate", id: chatId, messageId, rating, comment });
  }

  /** This user's own feedback in a chat. */
  feedback(chatId: string): Promise<Feedback[]> {
    return this.connection.call({ type: "feedback", id: chatId });
  }

  /** Stores a file, and returns the part to put in a message's `files`. */
  async upload(
    chatId: string,
    file: Blob & { name?: string },
    { onProgress, signal }: UploadOptions = {},
  ): Promise<FileUIPart> {
    onProgress?.(0);
    const [filename, mediaType, data] = [file.name, file.type, await toBase64(file)];
    const part = await this.connection.call<FileUIPart>(
      { type: "upload", id: chatId, filename, mediaType, data, onProgress },
      signal,
    );
    onProgress?.(1);
    return part;
  }

  /**
   * Fetches a stored file, where its link cannot be loaded over HTTP. A type that could run a
   * script becomes `application/octet-stream`, so the result is safe to give an object URL.
   */
  async download({ url }: { url: string }, signal?: AbortSignal): Promise<File> {
    const pieces: Uint8Array<ArrayBuffer>[] = [];
    for (let offset = 0; ;) {
      const piece = await this.connection.call<FilePiece>(
        { type: "download", url, offset },
        signal,
      );
      const bytes = fromBase64(piece.data);
      pieces.push(bytes);
      offset += bytes.length;
      if (offset >= piece.size) {
        return new File(pieces, piece.filename ?? "", { type: passiveType(piece.mediaType) });
      }
    }
  }

  /** Ends every stream and the link, for good. No run stops. */
  disconnect(): void {
    this.connection.close();
  }
}
