import { generateId } from "ai";
import { useSyncExternalStore } from "react";
import { contentOf, isBlank, type Content, type Message, type Transport } from "./message.ts";
import { keyOf } from "./settings.ts";

export interface Upload {
  name: string;
  /** From 0 to 1. */
  progress: number;
  cancel: AbortController;
}

export interface Draft extends Content {
  uploads: Upload[];
  /** Why a file or a message was not taken. */
  problem: string;
  /** Whether it is on its way to the server as a post. */
  isPosting: boolean;
}

const EMPTY: Draft = { text: "", files: [], uploads: [], problem: "", isPosting: false };

/** What one user is writing in each chat. It is this tab's, and outlasts a reload. */
export class Drafts {
  readonly #userId: string;
  readonly #drafts = new Map<string, Draft>();
  readonly #listeners = new Set<() => void>();
  readonly #emptyChats = new Set<string>();

  constructor(userId: string) {
    this.#userId = userId;
  }

  readonly subscribe = (listener: () => void): (() => void) => {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  };

  get(chatId: string): Draft {
    if (!this.#drafts.has(chatId)) {
      const saved = JSON.parse(sessionStorage.getItem(this.#keyOf(chatId)) ?? "{}");
      this.#drafts.set(chatId, { ...EMPTY, ...saved });
    }
    return this.#drafts.get(chatId)!;
  }

  change(chatId: string, change: Partial<Draft>): void {
    const draft = { ...this.get(chatId), ...change };
    this.#drafts.set(chatId, draft);
    for (const listener of this.#listeners) listener();
    const { text, files } = draft;
    sessionStorage.removeItem(this.#keyOf(chatId));
    if (!text && files.length === 0) return;
    try {
      sessionStorage.setItem(this.#keyOf(chatId), JSON.stringify({ text, files }));
    } catch {
      // The storage is full, so this draft lasts only as long as the page.
    }
  }

  clear(chatId: string): void {
    this.change(chatId, EMPTY);
  }

  /** Notes whether a chat has no messages yet. The list lacks such a chat, and so its draft. */
  noteEmpty(chatId: string, isEmpty: boolean): void {
    if (isEmpty) this.#emptyChats.add(chatId);
    else this.#emptyChats.delete(chatId);
  }

  /** Returns the id for a new chat: that of an empty one, if a draft was left there. */
  newChatId(): string {
    return [...this.#emptyChats].findLast((id) => !isBlank(this.get(id))) ?? generateId();
  }

  /** Moves a draft's text to a new chat, and returns that chat's id. Files stay with their chat. */
  moveToNewChat(chatId: string): string {
    const id = generateId();
    this.change(id, { text: this.get(chatId).text });
    this.change(chatId, { text: "", problem: "" });
    return id;
  }

  /** Keeps the draft until `send` says that the server has it. What was added meanwhile stays. */
  async post(chatId: string, send: (content: Content) => Promise<boolean>): Promise<void> {
    const posted = this.get(chatId);
    this.change(chatId, { isPosting: true, problem: "" });
    if (await send(posted)) {
      // The box takes no typing meanwhile, so text can only have been restored, at its start.
      const { text, files } = this.get(chatId);
      this.change(chatId, {
        text: text.slice(0, text.length - posted.text.length).trimEnd(),
        files: files.filter((file) => !posted.files.includes(file)),
      });
    }
    this.change(chatId, { isPosting: false });
  }

  /** Puts messages that were not sent before whatever has been typed since. */
  restore(chatId: string, messages: Message[], problem = ""): void {
    const all = [...messages.map(contentOf), this.get(chatId)];
    const text = all.flatMap(({ text }) => text || []).join("\n\n");
    this.change(chatId, { text, files: all.flatMap(({ files }) => files), problem });
  }

  /** Uploads files and adds them to the draft, in order, even if another chat is open by then. */
  async attach(chatId: string, picked: File[], transport: Transport): Promise<void> {
    const draft = () => this.get(chatId);
    const added = picked.map(({ name }) => ({ name, progress: 0, cancel: new AbortController() }));
    const update = (cancel: AbortController, next: (upload: Upload) => Upload[]) => {
      const uploads = draft().uploads.flatMap((one) => (one.cancel === cancel ? next(one) : one));
      this.change(chatId, { uploads });
    };
    this.change(chatId, { uploads: [...draft().uploads, ...added], problem: "" });
    for (const { cancel } of added) cancel.signal.onabort = () => update(cancel, () => []);
    for (const [index, { name, cancel }] of added.entries()) {
      try {
        const part = await transport.upload(chatId, picked[index]!, {
          signal: cancel.signal,
          onProgress: (progress) => update(cancel, (upload) => [{ ...upload, progress }]),
        });
        this.change(chatId, { files: [...draft().files, part] });
      } catch (error) {
        const problem = `${name} was not attached. ${(error as Error).message}`;
        if (!cancel.signal.aborted) this.change(chatId, { problem });
      }
      update(cancel, () => []);
    }
  }

  #keyOf(chatId: string): string {
    return keyOf("draft", this.#userId, chatId);
  }
}

export function useDraft(drafts: Drafts, chatId: string): Draft {
  return useSyncExternalStore(drafts.subscribe, () => drafts.get(chatId));
}
