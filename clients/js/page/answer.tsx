import { memo, useState } from "react";
import type { ErrorCode, Rating } from "../src/index.ts";
import { openNewChat } from "./address.ts";
import { CopyButton, IconButton } from "./buttons.tsx";
import { onEscape } from "./keys.ts";
import { contentOf, nameOf } from "./message.ts";
import { Failure, type Remedies } from "./notices.tsx";
import { Parts } from "./parts.tsx";
import { Versions, type TurnProps } from "./versions.tsx";

const CUT_SHORT = ["max-steps", "length", "content-filter", "empty-answer"];

const FOR_THE_OPERATOR = "Whoever runs this server has to fix that first.";
/** What to do about the failures that waiting does not mend. */
const ADVICE: Partial<Record<ErrorCode, string>> = {
  auth: FOR_THE_OPERATOR,
  "not-found": FOR_THE_OPERATOR,
  quota: FOR_THE_OPERATOR,
  "too-long": "Shorten your message, or start a new chat.",
  refused: "Edit your message to put it another way.",
};

interface Props extends TurnProps {
  /** Whether it is the answer that is being written, or the one that could go on. */
  isLast: boolean;
  rating: Rating | null | undefined;
}

export const Answer = memo(function Answer(props: Props) {
  const { message, actions, isBusy, canReplace, isLast, rating } = props;
  const { id, metadata } = message;
  // An assistant's post has no outcome.
  const { outcome, errorText, errorCode, notices, author } = metadata ?? {};
  const canGoOn = isLast && !isBusy;
  const [isCommenting, setCommenting] = useState(false);
  const remedies: Remedies = {
    ...(errorCode === "too-long" && { "New chat": openNewChat }),
    "Try again": actions.continue,
  };
  const rate = (given: Rating) => ({
    "aria-pressed": rating === given,
    async onClick() {
      const next = rating === given ? null : given;
      setCommenting((await actions.rate(id, next)) && next === "down");
    },
  });
  const goOn = (label: string) =>
    canGoOn && (
      <button className="button" onClick={actions.continue}>
        {label}
      </button>
    );
  return (
    <article
      className="turn assistant"
      aria-label="Answer"
      data-outcome={outcome ?? ""}
      data-error={errorCode}
      data-last={isLast}
    >
      {author && <p className="author">{nameOf(author)}</p>}
      <Parts
        parts={message.parts}
        owner={{ metadata, actions: isLast || outcome === "paused" ? actions : undefined }}
      />
      {notices?.map(({ code, text }) => (
        <p className="answer-notice" role="note" key={code + text}>
          {text}
          {CUT_SHORT.includes(code) && goOn("Continue")}
        </p>
      ))}
      {outcome === "stopped" && <p className="answer-notice quiet">Stopped {goOn("Try again")}</p>}
      {errorText && (
        <Failure
          text={errorText}
          advice={canGoOn && errorCode ? ADVICE[errorCode] : undefined}
          remedies={canGoOn ? remedies : undefined}
        />
      )}
      {outcome !== "running" && (
        <div className="actions">
          <Versions {...props} />
          <CopyButton text={contentOf(message).text} label="Copy" />
          {outcome && canReplace && (
            <IconButton
              icon="retry"
              label="Regenerate"
              disabled={isBusy}
              onClick={() => actions.regenerate(id)}
            />
          )}
          <IconButton icon="good" label="Good answer" {...rate("up")} />
          <IconButton icon="bad" label="Bad answer" {...rate("down")} />
        </div>
      )}
      {isCommenting && (
        <Comment
          onSend={async (comment) => setCommenting(!(await actions.rate(id, "down", comment)))}
          onClose={() => setCommenting(false)}
        />
      )}
    </article>
  );
});

function Comment({ onSend, onClose }: { onSend(comment: string): void; onClose(): void }) {
  return (
    <form
      className="comment"
      onKeyDown={onEscape(onClose)}
      onSubmit={(event) => {
        event.preventDefault();
        onSend(String(new FormData(event.currentTarget).get("comment")));
      }}
    >
      <input
        name="comment"
        className="field"
        aria-label="What was wrong?"
        placeholder="What was wrong?"
        autoComplete="off"
        autoFocus
        required
      />
      <button className="button">Add comment</button>
      <IconButton icon="close" label="No comment" onClick={onClose} />
    </form>
  );
}
