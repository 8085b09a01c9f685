import { memo, useState } from "react";
import type { Unsent } from "../src/index.ts";
import { CopyButton, IconButton } from "./buttons.tsx";
import { Icon } from "./icons.tsx";
import { onEscape } from "./keys.ts";
import { contentOf, isBlank, nameOf, type Content } from "./message.ts";
import { Attachment } from "./parts.tsx";
import { TextBox } from "./text-box.tsx";
import { Versions, type TurnProps } from "./versions.tsx";

interface Props extends TurnProps {
  isOwn: boolean;
  showsAuthor: boolean;
  unsent: Unsent | undefined;
}

export const UserTurn = memo(function UserTurn(props: Props) {
  const { message, actions, isBusy, canReplace, isOwn, showsAuthor, unsent } = props;
  const { text, files } = contentOf(message);
  const author = message.metadata?.author;
  const [isEditing, setEditing] = useState(false);
  return (
    <article
      className="turn user"
      aria-label="Question"
      data-own={isOwn}
      data-unsent={unsent?.status}
    >
      {showsAuthor && author && <p className="author">{nameOf(author)}</p>}
      {files.map((file, index) => (
        <Attachment key={index} {...file} />
      ))}
      {isEditing ? (
        <Editor
          {...{ text, files }}
          onSave={(edited) => actions.edit(message, edited)}
          onClose={() => setEditing(false)}
        />
      ) : (
        <>
          {text && (
            <div className="bubble" dir="auto">
              {text}
            </div>
          )}
          {unsent ? (
            <div className="actions delivery">
              <Icon name="clock" />
              <span>{unsent.status === "queued" ? "Waiting its turn" : "Waiting to be sent"}</span>
              {unsent.status !== "queued" && (
                <button onClick={() => actions.takeBack(message.id)}>Take back</button>
              )}
            </div>
          ) : (
            <div className="actions">
              <CopyButton text={text} label="Copy" />
              {canReplace && (
                <IconButton
                  icon="edit"
                  label="Edit"
                  disabled={isBusy}
                  onClick={() => setEditing(true)}
                />
              )}
              <Versions {...props} />
            </div>
          )}
        </>
      )}
    </article>
  );
});

interface EditorProps extends Content {
  onSave(text: string): void;
  onClose(): void;
}

function Editor({ text, files, onSave, onClose }: EditorProps) {
  const [edited, setEdited] = useState(text);
  const canSave = !isBlank({ text: edited, files });
  function save() {
    if (!canSave) return;
    onSave(edited);
    onClose();
  }
  return (
    <div className="composer editor" onKeyDown={onEscape(onClose)}>
      <TextBox
        aria-label="Edit the message"
        value={edited}
        autoFocus
        onFocus={({ target }) => target.setSelectionRange(edited.length, edited.length)}
        onChange={({ target }) => setEdited(target.value)}
        onEnter={save}
      />
      <div className="buttons">
        <button className="button" onClick={onClose}>
          Cancel
        </button>
        <button className="button primary" disabled={!canSave} onClick={save}>
          Save and send
        </button>
      </div>
    </div>
  );
}
