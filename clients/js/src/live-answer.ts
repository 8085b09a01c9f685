import { readUIMessageStream, type UIMessage, type UIMessageChunk } from "ai";

/** Folds one run's chunks into a message with the SDK's reducer, a batch at a time. */
export class LiveAnswer<Message extends UIMessage> {
  message: Message | undefined;
  #batch: UIMessageChunk[] = [];
  #input!: ReadableStreamDefaultController<UIMessageChunk>;
  #isOpen = true;

  constructor() {
    const stream = new ReadableStream<UIMessageChunk>({
      start: (input) => void (this.#input = input),
      cancel: () => void (this.#isOpen = false),
    });
    void this.#collect(readUIMessageStream<Message>({ stream }));
  }

  /** Whether `message` lacks chunks that wait for `flush`. */
  get isBehind(): boolean {
    return this.#batch.length > 0;
  }

  /** Adjacent deltas are joined, because the reducer copies the whole message for each chunk. */
  add(chunk: UIMessageChunk): void {
    const last = this.#batch.at(-1);
    if ("delta" in chunk && last?.type === chunk.type && last.id === chunk.id) {
      this.#batch[this.#batch.length - 1] = { ...last, ...chunk, delta: last.delta + chunk.delta };
    } else {
      this.#batch.push(chunk);
    }
  }

  /** Hands the batch to the reducer. It works in microtasks, so the next task sees the result. */
  flush(): void {
    for (const chunk of this.#batch.splice(0)) if (this.#isOpen) this.#input.enqueue(chunk);
  }

  async #collect(snapshots: ReadableStream<Message>): Promise<void> {
    const reader = snapshots.getReader();
    for (let next = await reader.read(); !next.done; next = await reader.read()) {
      this.message = next.value;
    }
  }
}
