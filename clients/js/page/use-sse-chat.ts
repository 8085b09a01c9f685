import { Chat, useChat } from "@ai-sdk/react";
import { DefaultChatTransport, type UIMessageChunk } from "ai";
import { useEffect, useMemo, useState } from "react";
import { Backoff } from "../src/backoff.ts";
import { disconnected, hasStatus } from "../src/errors.ts";
import { isReadyToContinue, newMessages, type RoomState } from "../src/index.ts";
import type { UseRoomHelpers } from "../src/react.ts";
import { UPDATE_INTERVAL } from "../src/room.ts";
import { chatPath, type Message, type Server } from "./server.ts";

type OnChunk = (chunk: UIMessageChunk) => void;

/** The SDK's own HTTP transport, with a tap for the inspector. */
class TappedTransport extends DefaultChatTransport<Message> {
  readonly #onChunk: OnChunk;

  constructor({ url, headers }: Server, onChunk: OnChunk) {
    super({
      api: url,
      headers,
      prepareSendMessagesRequest: ({ id, trigger, messageId, messages }) => ({
        body: { id, trigger, messageId, messages: newMessages({ trigger, messageId, messages }) },
      }),
    });
    this.#onChunk = onChunk;
  }

  protected override processResponseStream(body: ReadableStream<Uint8Array>) {
    const tap = new TransformStream<UIMessageChunk, UIMessageChunk>({
      transform: (chunk, output) => {
        this.#onChunk(chunk);
        output.enqueue(chunk);
      },
    });
    return super.processResponseStream(body).pipeThrough(tap);
  }
}

/** A chat over plain HTTP, in the shape of a room. Nothing is pushed, so nobody else is seen. */
export function useSseChat(server: Server, id: string, onChunk: OnChunk): UseRoomHelpers<Message> {
  const [connection, setConnection] = useState<RoomState["connection"]>("connecting");
  const [refusal, setRefusal] = useState<Error>();
  const [losses, setLosses] = useState(0);
  const chat = useMemo(
    () =>
      new Chat<Message>({
        id,
        transport: new TappedTransport(server, onChunk),
        sendAutomaticallyWhen: isReadyToContinue,
        onError(error) {
          // That is how `fetch` reports a lost connection.
          if (!(error instanceof TypeError)) return;
          setConnection("offline");
          setLosses((count) => count + 1);
        },
      }),
    [server, id, onChunk],
  );
  const backoff = useMemo(() => new Backoff(Infinity, new AbortController().signal), []);

  useEffect(() => () => void chat.stop(), [chat]);
  useEffect(() => {
    let isCurrent = true;
    async function load(): Promise<void> {
      const history = await server.call<Message[]>("GET", chatPath(id, "/messages"));
      if (!isCurrent) return;
      setConnection("online");
      if (chat.status === "submitted" || chat.status === "streaming") return;
      const last = chat.lastMessage;
      const isUnsent = last?.role === "user" && !history.some(({ id }) => id === last.id);
      chat.clearError();
      chat.messages = isUnsent ? [...history, last] : history;
      if (isUnsent) await chat.sendMessage();
      else if (history.at(-1)?.role === "user") await chat.resumeStream();
      if (!chat.error) backoff.reset();
    }
    async function keepLoading(): Promise<void> {
      for (let failure: unknown = losses > 0 ? disconnected() : undefined; isCurrent;) {
        if (failure) await backoff.wait(failure);
        try {
          return await load();
        } catch (error) {
          if (isCurrent && hasStatus(error, 503)) setConnection("offline");
          failure = error;
        }
      }
    }
    keepLoading().catch((error) => {
      setRefusal(error);
      setConnection("refused");
    });
    return () => void (isCurrent = false);
  }, [chat, losses]);

  const helpers = useChat({ chat, throttle: UPDATE_INTERVAL });
  return {
    ...helpers,
    connection,
    members: [],
    self: undefined,
    error: refusal ?? (connection === "offline" ? undefined : helpers.error),
    stop: () => server.call("POST", chatPath(id, "/stop")),
    async sendMessage(message) {
      // A chat reads one stream at a time.
      await chat.stop();
      await chat.sendMessage(message);
    },
  };
}
