import { useEffect, useMemo, useState } from "react";
import type { Rating } from "../src/index.ts";
import type { Drafts } from "./drafts.ts";
import { contentOf, partsOf, type Chat, type Message } from "./message.ts";

export type Actions = ReturnType<typeof useActions>["actions"];

/**
 * What the buttons of a chat do. `actions` stays one object, so that a token redraws no other turn.
 * `error` is why the latest one failed, where the room itself does not report that.
 */
export function useActions(chat: Chat, drafts: Drafts) {
  const [error, setError] = useState<Error>();
  const [ratings, setRatings] = useState(new Map<string, Rating | null>());
  const hasHistory = chat.connection === "online" && chat.messages.length > 0;

  useEffect(() => {
    if (!hasHistory) return;
    chat.feedback().then(
      (all) => setRatings(new Map(all.map(({ messageId, rating }) => [messageId, rating]))),
      // A chat whose first message is on its way does not exist yet, and has no feedback.
      () => {},
    );
  }, [hasHistory]);

  const actions = useMemo(() => {
    /** Returns whether the request succeeded. */
    function attempt(request: Promise<unknown>): Promise<boolean> {
      setError(undefined);
      return request.then(
        () => true,
        (error) => (setError(error), false),
      );
    }
    return {
      attempt,
      decide: chat.decide,
      answer: chat.answer,
      decline: chat.decline,
      stop: () => attempt(chat.stop()),
      continue: () => attempt(chat.continue()),
      regenerate: (messageId: string) => attempt(chat.regenerate({ messageId })),
      select: (messageId: string, version: number) => attempt(chat.select(messageId, version)),
      edit(message: Message, text: string) {
        const [content, messageId] = [contentOf(message), message.id];
        // The server would take an unchanged message for a repeat, and replay its answer.
        return attempt(
          text.trimEnd() === content.text.trimEnd()
            ? chat.regenerate({ messageId })
            : chat.sendMessage({ parts: partsOf({ ...content, text }), messageId }),
        );
      },
      async rate(messageId: string, rating: Rating | null, comment?: string) {
        const isDone = await attempt(chat.rate(messageId, rating, comment));
        if (isDone) setRatings((all) => new Map(all).set(messageId, rating));
        return isDone;
      },
      takeBack(messageId: string) {
        const message = chat.takeBack(messageId);
        if (message) drafts.restore(chat.id, [message]);
      },
    };
  }, [chat.stop]);

  return { actions, ratings, error, dismiss: () => setError(undefined) };
}
