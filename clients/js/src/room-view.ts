import type { UIMessage, UIMessageChunk } from "ai";
import { isEnding, type Member, type Reply } from "./frames.ts";
import { LiveAnswer } from "./live-answer.ts";
import { endingWith } from "./messages.ts";

/** The chat as the frames of one `join` tell it. */
export class RoomView<Message extends UIMessage> {
  members: Member[] = [];
  self: string | undefined;
  hasEarlier = false;
  /** The id of the answer whose chunks are coming. */
  #runningId: string | undefined;
  /** Pages that were fetched. The `from` of a frame does not count them. */
  #earlier: Message[] = [];
  #history: Message[] | undefined;
  #answer: LiveAnswer<Message> | undefined;

  /** A run counts until `messages` has its end. */
  get isRunning(): boolean {
    return this.#runningId !== undefined || (this.#answer?.isBehind ?? false);
  }

  /** Undefined until the first `history` frame. An answer that is being written comes last. */
  get messages(): Message[] | undefined {
    const stored = this.#history && [...this.#earlier, ...this.#history];
    const answer = this.#answer?.message;
    return stored && answer ? endingWith(stored, answer) : stored;
  }

  /** The first stored message. It is another object once the server has replaced them all. */
  get first(): Message | undefined {
    return this.#earlier[0] ?? this.#history?.[0];
  }

  addEarlier(messages: Message[], hasEarlier: boolean): void {
    this.#earlier = [...messages, ...this.#earlier];
    this.hasEarlier = hasEarlier;
  }

  apply(reply: Reply): void {
    if (reply.type === "history") {
      this.#revise(reply.from, reply.messages as Message[]);
      if (reply.from === 0) this.hasEarlier = reply.hasEarlier ?? false;
    } else if (reply.type === "presence") {
      const changed = new Set([...reply.left, ...reply.joined.map(({ connection }) => connection)]);
      this.members = this.members
        .filter(({ connection }) => !changed.has(connection))
        .concat(reply.joined);
      this.self = reply.self;
    } else if (reply.type === "chunk") {
      this.#add(reply.chunk);
    }
  }

  flush(): void {
    this.#answer?.flush();
  }

  #revise(from: number, messages: Message[]): void {
    if (from === 0) this.#earlier = [];
    this.#history = (this.#history ?? []).slice(0, from).concat(messages);
    // A post during a run comes in a frame that leaves out the answer, and the answer goes on.
    if (this.#runningId === undefined || messages.some(({ id }) => id === this.#runningId)) {
      this.#answer = this.#runningId = undefined;
    }
  }

  #add(chunk: UIMessageChunk): void {
    if (chunk.type === "start" && chunk.messageId) {
      this.#answer = new LiveAnswer();
      this.#runningId = chunk.messageId;
    }
    if (this.#runningId) this.#answer?.add(chunk);
    if (isEnding(chunk)) this.#runningId = undefined;
  }
}
