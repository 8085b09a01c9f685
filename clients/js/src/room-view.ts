import type { UIMessage, UIMessageChunk } from "ai";
import { isEnding, type Member, type Reply } from "./frames.ts";
import { LiveAnswer } from "./live-answer.ts";

/** The chat as the frames of one `join` tell it. */
export class RoomView<Message extends UIMessage> {
  members: Member[] = [];
  self: string | undefined;
  #isInRun = false;
  #history: Message[] | undefined;
  #answer: LiveAnswer<Message> | undefined;

  /** A run counts until `messages` has its end. */
  get isRunning(): boolean {
    return this.#isInRun || (this.#answer?.isBehind ?? false);
  }

  /** Undefined until the first `history` frame. */
  get messages(): Message[] | undefined {
    const answer = this.#answer?.message;
    return answer
      ? this.#history?.filter(({ id }) => id !== answer.id).concat(answer)
      : this.#history;
  }

  apply(reply: Reply): void {
    if (reply.type === "history") {
      this.#history = (this.#history ?? [])
        .slice(0, reply.from)
        .concat(reply.messages as Message[]);
      this.#answer = undefined;
      this.#isInRun = false;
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

  #add(chunk: UIMessageChunk): void {
    if (chunk.type === "start") {
      this.#answer = new LiveAnswer();
      this.#isInRun = true;
    }
    if (this.#isInRun) this.#answer?.add(chunk);
    if (isEnding(chunk)) this.#isInRun = false;
  }
}
