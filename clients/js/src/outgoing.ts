/** A chat hands its transport all of its messages. This module picks those that a send needs. */

import type { ChatTransport, UIMessage } from "ai";
import { lastAnswer } from "./messages.ts";
import { isSentToContinue } from "./pauses.ts";

export type SendOptions<Message extends UIMessage> = Parameters<
  ChatTransport<Message>["sendMessages"]
>[0];
type Send<Message extends UIMessage> = Pick<
  SendOptions<Message>,
  "messages" | "trigger" | "messageId"
>;

/**
 * The message that a request is about, and before it any that a failed send left behind.
 * Those up to `lastStoredId` are left out, since a chat may end with any number of posts.
 */
export function newMessages<Message extends UIMessage>(
  request: Send<Message>,
  lastStoredId?: string,
): Message[] {
  const { messages, trigger, messageId } = request;
  const answer = isContinuation(request) && lastAnswer(messages);
  if (answer) return [answer];
  const named = messages.findIndex(({ id }) => trigger === "submit-message" && id === messageId);
  const upTo = named < 0 ? messages : messages.slice(0, named + 1);
  if (upTo.at(-1)?.role !== "user") return upTo.slice(-1);
  const isOld = ({ id, role }: Message) => role !== "user" || id === lastStoredId;
  return upTo.slice(Math.min(upTo.findLastIndex(isOld) + 1, upTo.length - 1));
}

/** Whether the chat reads the stream into its copy of `answer`, and not into an empty message. */
export function extendsOwnCopy(request: Send<UIMessage>, answer: UIMessage): boolean {
  const { messages, trigger, messageId } = request;
  return answer.id === ((trigger === "submit-message" && messageId) || messages.at(-1)?.id);
}

/** A chat that goes on by itself names its last message, even if that is a post. */
function isContinuation({ messages, trigger, messageId }: Send<UIMessage>): boolean {
  if ((trigger as string) === "continue") return true;
  const namesLast = trigger === "submit-message" && messageId === messages.at(-1)?.id;
  return namesLast && isSentToContinue(messages);
}
