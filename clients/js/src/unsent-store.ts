import type { UIMessage } from "ai";
import type { SendRequest } from "./frames.ts";

/** What `localStorage` and `sessionStorage` have. */
export type KeyValueStorage = Pick<Storage, "getItem" | "setItem" | "removeItem">;

export interface StorageOptions {
  /** Where unsent messages outlast a reload, such as `localStorage`. */
  storage?: KeyValueStorage | undefined;
  /** Their key, which `storage` needs. It has the user's id in it, since users share browsers. */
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
  readonly #takenBackKey: string;

  constructor({ storage, storageKey = "" }: StorageOptions) {
    if (storage && !storageKey) {
      throw new TypeError(
        "storage needs a storageKey with the user's id in it. " +
          "Otherwise the next user of this browser would send this one's messages.",
      );
    }
    this.#storage = storage;
    this.#key = storageKey;
    this.#takenBackKey = `${storageKey}:taken-back`;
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

  /** Tells the other tabs, which may have loaded this message, that it must not be sent. */
  announceTakenBack(messageId: string): void {
    // The browser tells the tabs that share a storage of each write, so the value need not stay.
    if (this.#write(this.#takenBackKey, messageId)) this.#write(this.#takenBackKey, undefined);
  }

  /** Calls `listener` with what other tabs announce, until `signal` is aborted. */
  onTakenBack(listener: (messageId: string) => void, signal: AbortSignal): void {
    const onWrite = ({ key, newValue }: StorageEvent) => {
      if (key === this.#takenBackKey && newValue) listener(newValue);
    };
    if (this.#storage) globalThis.addEventListener?.("storage", onWrite, { signal });
  }

  /** Writes a send, or removes one that has no messages left. Returns whether it is kept. */
  save(send: StoredSend<Message>): boolean {
    if (!this.#storage) return false;
    const sends = new Map(this.load().map((one) => [one.key, one]));
    // A request's headers are credentials.
    sends.set(send.key, { ...send, request: { ...send.request, headers: undefined } });
    if (send.request.messages.length === 0) sends.delete(send.key);
    return this.#write(this.#key, sends.size ? JSON.stringify([...sends.values()]) : undefined);
  }

  #write(key: string, value: string | undefined): boolean {
    try {
      if (value === undefined) this.#storage?.removeItem(key);
      else this.#storage?.setItem(key, value);
      return true;
    } catch {
      // The storage is full. The message is still sent, and the app is told by `isSaved`.
      return false;
    }
  }
}
