/** What a user can say to a paused answer, beyond what the AI SDK has a method for. */

import type { AbstractChat, UIMessage } from "ai";
import { isToolPart, toolParts } from "./pauses.ts";

const ASK_USER = "ask_user";

/** The input of `ask_user`, by which a tool on the server asks the user something. */
export interface Question {
  question: string;
  /** The JSON Schema of the answer. */
  responseSchema: Record<string, unknown>;
  /** The MCP server that asks, if one does. */
  server?: string;
  /** A page that the MCP server wants the user to open. */
  url?: string;
}

export interface Decision {
  /** The `approval.id` of the call. */
  id: string;
  approved: boolean;
  reason?: string;
  /** Runs the call with this input. The answer's `metadata.editable` lists the calls that allow it. */
  input?: unknown;
}

/** Returns the question that a part asks, if it is one. It is open in the state `input-available`. */
export function questionOf(part: {
  type: string;
}): (Question & { toolCallId: string }) | undefined {
  if (!isToolPart(part) || part.type !== "dynamic-tool" || part.toolName !== ASK_USER) return;
  return part.input ? { ...(part.input as Question), toolCallId: part.toolCallId } : undefined;
}

/** Returns the messages with another input for the call that waits for this approval. */
export function withEditedInput<Message extends UIMessage>(
  messages: Message[],
  approvalId: string,
  input: unknown,
): Message[] {
  return messages.map((message) => {
    const call = toolParts(message).find(
      ({ state, approval }) => state === "approval-requested" && approval?.id === approvalId,
    );
    if (!call) return message;
    const parts = message.parts.map((part) => (part === call ? { ...part, input } : part));
    return { ...message, parts };
  });
}

/** A room's ways to reply to an answer that is paused in `chat`. */
export function repliesTo<Message extends UIMessage>(chat: AbstractChat<Message>) {
  return {
    /** Approves or denies a call, with another `input` if its tool is editable. Needs `ai` 6. */
    async decide({ input, ...decision }: Decision): Promise<void> {
      if (input !== undefined && decision.approved) {
        chat.messages = withEditedInput(chat.messages, decision.id, input);
      }
      await Reflect.get(chat, "addToolApprovalResponse")(decision);
    },
    /** Answers a tool's question with a value that fits its `responseSchema`. */
    async answer(toolCallId: string, output: unknown): Promise<void> {
      await chat.addToolOutput({ tool: ASK_USER, toolCallId, output } as never);
    },
    /** Gives a tool's question no answer. */
    async decline(toolCallId: string, errorText = "The user declined."): Promise<void> {
      const reply = { tool: ASK_USER, toolCallId, state: "output-error", errorText };
      await chat.addToolOutput(reply as never);
    },
  };
}
