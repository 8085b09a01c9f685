import { memo, useState } from "react";
import { CopyButton, IconButton } from "./buttons.tsx";
import { TextBox } from "./composer.tsx";
import { Icon } from "./icons.tsx";
import { Attachment, Parts, type Decide } from "./parts.tsx";
import type { Message } from "./server.ts";
import { draftOf } from "./use-drafts.ts";

const CUT_SHORT = ["max-steps", "length", "content-filter", "empty-answer"];

export interface Actions {
  decide: Decide;
  regenerate(messageId: string): void;
  continue(): void;
  edit(message: Message, text: string): void;
}

interface Props {
  message: Message;
  actions: Actions;
  isLast: boolean;
  isBusy: boolean;
}

export const Turn = memo(function Turn(props: Props) {
  return props.message.role === "user" ? <Question {...props} /> : <Answer {...props} />;
});

function Question({ message, actions, isBusy }: Props) {
  const { text } = draftOf(message);
  const [edited, setEdited] = useState<string>();
  const cancel = () => setEdited(undefined);
  function save() {
    if (!edited?.trim()) return;
    actions.edit(message, edited.trimEnd());
    cancel();
  }
  return (
    <article className="turn user" aria-label="Question">
      {message.parts.map(
        (part, index) => part.type === "file" && <Attachment key={index} {...part} />,
      )}
      {edited === undefined ? (
        <>
          {text && (
            <div className="bubble" dir="auto">
              {text}
            </div>
          )}
          <div className="actions">
            <CopyButton text={text} label="Copy" />
            <IconButton
              icon="edit"
              label="Edit"
              disabled={isBusy}
              onClick={() => setEdited(text)}
            />
          </div>
        </>
      ) : (
        <div
          className="composer editor"
          onKeyDown={(event) => {
            if (event.key !== "Escape" || event.nativeEvent.isComposing) return;
            event.preventDefault();
            cancel();
          }}
        >
          <TextBox
            aria-label="Edit the message"
            value={edited}
            onFocus={({ target }) => target.setSelectionRange(edited.length, edited.length)}
            onChange={({ target }) => setEdited(target.value)}
            onEnter={save}
          />
          <div className="buttons">
            <button className="button" onClick={cancel}>
              Cancel
            </button>
            <button className="button primary" onClick={save}>
              Save and send
            </button>
          </div>
        </div>
      )}
    </article>
  );
}

function Answer({ message, actions, isLast, isBusy }: Props) {
  const { outcome = "", errorText, notices } = message.metadata ?? {};
  const regenerate = () => actions.regenerate(message.id);
  const remedy = isLast && !isBusy ? { label: "Try again", onClick: actions.continue } : undefined;
  return (
    <article
      className="turn assistant"
      aria-label="Answer"
      data-outcome={outcome}
      data-last={isLast}
    >
      <Parts
        parts={message.parts}
        decide={isLast || outcome === "paused" ? actions.decide : undefined}
      />
      {notices?.map(({ code, text }) => (
        <p className="answer-notice" role="note" key={code + text}>
          {text}
          {CUT_SHORT.includes(code) && remedy && (
            <button className="button" onClick={remedy.onClick}>
              Continue
            </button>
          )}
        </p>
      ))}
      {errorText && <Failure text={errorText} remedy={remedy} />}
      {!(isLast && isBusy) && (
        <div className="actions">
          <CopyButton text={draftOf(message).text} label="Copy" />
          <IconButton icon="retry" label="Regenerate" disabled={isBusy} onClick={regenerate} />
          {outcome === "stopped" && <span>Stopped</span>}
          {outcome === "stopped" && remedy && (
            <button className="button" onClick={remedy.onClick}>
              {remedy.label}
            </button>
          )}
        </div>
      )}
    </article>
  );
}

export function Failure({
  text,
  remedy,
}: {
  text: string;
  remedy?: { label: string; onClick(): void };
}) {
  return (
    <div className="failure" role="alert">
      <Icon name="alert" />
      <span>{text}</span>
      {remedy && (
        <button className="button" onClick={remedy.onClick}>
          {remedy.label}
        </button>
      )}
    </div>
  );
}
