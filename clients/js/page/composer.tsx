import { useEffect, useRef, type ClipboardEvent } from "react";
import { IconButton } from "./buttons.tsx";
import { useDraft, type Draft, type Drafts } from "./drafts.ts";
import { Icon } from "./icons.tsx";
import { isStrayTyping, isTouchScreen } from "./keys.ts";
import { isBlank, type Content } from "./message.ts";
import { isShownImage } from "./parts.tsx";
import { TextBox } from "./text-box.tsx";

interface Props {
  drafts: Drafts;
  chatId: string;
  onFiles(files: FileList): void;
  onSend(content: Content, whenBusy?: "steer"): void;
  /** Given while there is something to stop. */
  onStop: (() => void) | undefined;
  /** Given while there are others to talk to. Returns whether the server has the post. */
  onPost: ((content: Content) => Promise<boolean>) | undefined;
}

export function Composer({ drafts, chatId, onFiles, onSend, onStop, onPost }: Props) {
  const frame = useRef<HTMLDivElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const draft = useDraft(drafts, chatId);
  const { text, files, uploads, problem, isPosting } = draft;
  const isReady = !isBlank(draft) && uploads.length === 0 && !isPosting;
  const focus = () => frame.current!.querySelector("textarea")!.focus();

  // The focus is often elsewhere: on the chat list, or on a button such as Stop that has since gone.
  useEffect(() => {
    const onKey = (event: KeyboardEvent) => isStrayTyping(event) && focus();
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);

  function send(whenBusy?: "steer") {
    if (!isReady) return;
    drafts.clear(chatId);
    onSend(draft, whenBusy);
    focus();
  }
  function onPaste(event: ClipboardEvent) {
    const { clipboardData } = event;
    // A copy from an office program holds a picture of the text as well.
    if (clipboardData.getData("text") || clipboardData.files.length === 0) return;
    event.preventDefault();
    onFiles(clipboardData.files);
  }

  return (
    <div className="composer" ref={frame}>
      {problem && <p role="alert">{problem}</p>}
      <Attachments
        draft={draft}
        onRemove={(index) => drafts.change(chatId, { files: files.toSpliced(index, 1) })}
      />
      <TextBox
        aria-label="Message"
        placeholder="Send a message"
        value={text}
        autoFocus={!isTouchScreen()}
        readOnly={isPosting}
        onChange={({ target }) => drafts.change(chatId, { text: target.value })}
        onPaste={onPaste}
        onEnter={send}
      />
      <div className="composer-row">
        <IconButton icon="attach" label="Attach files" onClick={() => picker.current?.click()} />
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={({ target }) => (onFiles(target.files!), (target.value = ""))}
        />
        {onPost && (
          <button
            className="button"
            title="Say it to the others, and ask the agent nothing"
            disabled={!isReady}
            onClick={() => drafts.post(chatId, onPost)}
          >
            {isPosting ? "Posting…" : "Post"}
          </button>
        )}
        {onStop && isReady && (
          <button
            className="button"
            title="Let the agent finish its step, then answer this"
            onClick={() => send("steer")}
          >
            Steer
          </button>
        )}
        {/* Stop never takes the place of Send, where the second click of a double click lands. */}
        {onStop && <IconButton icon="stop" label="Stop" className="round" onClick={onStop} />}
        <IconButton
          icon="send"
          label="Send"
          className="round primary"
          disabled={!isReady}
          onClick={() => send()}
        />
      </div>
    </div>
  );
}

function Attachments({ draft, onRemove }: { draft: Draft; onRemove(index: number): void }) {
  if (draft.files.length + draft.uploads.length === 0) return null;
  return (
    <ul className="attachments">
      {draft.files.map((file, index) => (
        <li key={index} className="chip">
          {isShownImage(file) ? <img src={file.url} alt="" /> : <Icon name="file" />}
          <span>{file.filename}</span>
          <IconButton
            icon="close"
            label={`Remove ${file.filename}`}
            onClick={() => onRemove(index)}
          />
        </li>
      ))}
      {draft.uploads.map(({ name, progress, cancel }, index) => (
        <li key={`upload ${index}`} className="chip">
          <span>{name}</span>
          <progress aria-label={`Uploading ${name}`} value={progress} />
          <IconButton icon="close" label={`Remove ${name}`} onClick={() => cancel.abort()} />
        </li>
      ))}
    </ul>
  );
}
