import type { AbstractChat, ChatInit, ChatTransport, UIMessage } from "ai";
import { isReadyToContinue, ManywireTransport, Room, webSocket } from "manywire";
import type { AnswerMetadata, MessageMetadata } from "manywire";

type Message = UIMessage<AnswerMetadata>;
declare const createChat: (init: ChatInit<Message>) => AbstractChat<Message>;

const transport = new ManywireTransport<Message>(webSocket());
export const stock: ChatTransport<Message> = transport;
export const init: ChatInit<Message> = { transport, sendAutomaticallyWhen: isReadyToContinue };
export const room = new Room({ transport, id: "chat" }, createChat);
// @ts-expect-error A history is typed, and this is no outcome.
(await transport.history("chat"))[0].metadata?.outcome === "lost";

const typed = new ManywireTransport<UIMessage<MessageMetadata>>(webSocket());
export const author: string | undefined = (await typed.post("chat", "hi")).metadata?.author?.id;
// @ts-expect-error This is no rating.
await room.actions.rate("message", "great");
