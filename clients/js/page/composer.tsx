import { convertFileListToFileUIParts } from "ai";
import { useLayoutEffect, useRef, useState, type ComponentProps, type KeyboardEvent } from "react";
import { IconButton } from "./buttons.tsx";
import { Icon } from "./icons.tsx";
import type { Draft } from "./use-drafts.ts";

/** Files travel inside the message, a third larger, and the server limits a request's size. */
const MAX_MEGABYTES = 20;

interface Props {
  draft: Draft;
  onDraft(draft: Draft): void;
  onSend(draft: Draft): void;
  /** Given while there is something to stop. */
  onStop: (() => void) | undefined;
}

export function Composer({ draft, onDraft, onSend, onStop }: Props) {
  const picker = useRef<HTMLInputElement>(null);
  const latest = useRef(draft);
  latest.current = draft;
  const [problem, setProblem] = useState("");
  const { text, files } = draft;
  const isEmpty = text.trim() === "" && files.length === 0;

  async function attach(picked: FileList) {
    const attached = files.reduce((sum, { url }) => sum + url.length * 0.75, 0);
    if ([...picked].reduce((sum, { size }) => sum + size, attached) > MAX_MEGABYTES * 2 ** 20) {
      return setProblem(`The files of one message can be ${MAX_MEGABYTES} MB in all.`);
    }
    try {
      const parts = await convertFileListToFileUIParts(picked);
      for (const part of parts) part.mediaType ||= "application/octet-stream";
      onDraft({ ...latest.current, files: [...latest.current.files, ...parts] });
      setProblem("");
    } catch {
      setProblem("That could not be read as a file.");
    }
  }
  function take(event: { preventDefault(): void }, { files }: DataTransfer) {
    if (files.length === 0) return;
    event.preventDefault();
    void attach(files);
  }
  function submit() {
    if (isEmpty) return;
    setProblem("");
    onSend({ text: text.trim() && text.trimEnd(), files });
  }

  return (
    <div
      className="composer"
      onDragOver={(event) => event.preventDefault()}
      onDrop={(event) => take(event, event.dataTransfer)}
    >
      {problem && <p role="alert">{problem}</p>}
      {files.length > 0 && (
        <ul className="attachments">
          {files.map((file, index) => (
            <li key={index} className="chip">
              {file.mediaType.startsWith("image/") ? (
                <img src={file.url} alt="" />
              ) : (
                <Icon name="file" />
              )}
              <span>{file.filename}</span>
              <IconButton
                icon="close"
                label={`Remove ${file.filename}`}
                onClick={() => onDraft({ text, files: files.toSpliced(index, 1) })}
              />
            </li>
          ))}
        </ul>
      )}
      <div className="composer-row">
        <IconButton icon="attach" label="Attach files" onClick={() => picker.current?.click()} />
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={({ target }) => attach(target.files!).then(() => (target.value = ""))}
        />
        <TextBox
          aria-label="Message"
          placeholder="Send a message"
          value={text}
          onChange={({ target }) => onDraft({ text: target.value, files })}
          // A copy from an office program holds a picture of the text as well.
          onPaste={(event) =>
            event.clipboardData.getData("text") || take(event, event.clipboardData)
          }
          onEnter={submit}
        />
        {onStop && <IconButton icon="stop" label="Stop" className="round" onClick={onStop} />}
        {!(onStop && isEmpty) && (
          <IconButton
            icon="send"
            label="Send"
            className="round primary"
            disabled={isEmpty}
            onClick={submit}
          />
        )}
      </div>
    </div>
  );
}

/** Grows with its text. Enter submits; Shift+Enter, and Enter in an input method, do not. */
export function TextBox({ onEnter, ...rest }: ComponentProps<"textarea"> & { onEnter(): void }) {
  const box = useRef<HTMLTextAreaElement>(null);
  useLayoutEffect(() => {
    const { style } = box.current!;
    style.height = "auto";
    style.height = `${box.current!.scrollHeight}px`;
  }, [rest.value]);
  function onKeyDown(event: KeyboardEvent) {
    // Safari reports the Enter that ends a composition only by this key code.
    const isComposing = event.nativeEvent.isComposing || event.keyCode === 229;
    if (event.key !== "Enter" || event.shiftKey || isComposing) return;
    event.preventDefault();
    onEnter();
  }
  return <textarea ref={box} rows={1} dir="auto" autoFocus onKeyDown={onKeyDown} {...rest} />;
}
