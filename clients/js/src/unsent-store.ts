import type { UIMessage } from "ai";
import type { SendRequest } from "./frames.ts";

/** What `localStorage` and `sessionStorage` have. */
export type KeyValueStorage = Pick<Storage, "getItem" | "setItem" | "removeItem">;

export interface StorageOptions {
  /** Where unsent messages outlast a reload, such as `localStorage`. */
  storage?: KeyValueStorage | undefined;
  /** Their key in `storage`. Where several users share a browser, put the user's id in it. */
  storageKey?: string | undefined;
}

export interface StoredSend<Message extends UIMessage> {
  key: string;
  request: SendRequest<Message>;
  error?: { message: string; code: string; status: number } | undefined;
}

/** The unsent messages in the app's storage. Tabs may share it, so each changes only its own. */
export class UnsentStore<Message extends UIMessage> {
  readonly #storage: KeyValueStorage | undefined;
  readonly #key: string;

  constructor({ storage, storageKey = "manywire:unsent" }: StorageOptions) {
    this.#storage = storage;
    this.#key = storageKey;
  }

  load(): StoredSend<Message>[] {
    try {
      const stored: StoredSend<Message>[] = JSON.parse(this.#storage?.getItem(this.#key) ?? "[]");
      return stored.filter(({ request }) => request.messages.length > 0);
    } catch {
      // A value that something else has written must not keep the app from starting.
      return [];
    }
  }

  /** Writes a send, or removes one that has no messages left. Returns whether it is kept. */
  save(send: StoredSend<Message>): boolean {
    if (!this.#storage) return false;
    const sends = new Map(this.load().map((one) => [one.key, one]));
    // A request's headers are credentials.
    sends.set(send.key, { ...send, request: { ...send.request, headers: undefined } });
    if (send.request.messages.length === 0) sends.delete(send.key);
    try {
      if (sends.size === 0) this.#storage.removeItem(this.#key);
      else this.#storage.setItem(this.#key, JSON.stringify([...sends.values()]));
      return true;
    } catch {
      // The storage is full. The message is still sent, and the app is told by `isSaved`.
      return false;
    }
  }
}
