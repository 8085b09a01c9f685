import type { FileUIPart, UIMessage } from "ai";
import { Component, type ReactNode } from "react";
import { questionOf, type MessageMetadata } from "../src/index.ts";
import { isToolPart } from "../src/pauses.ts";
import { Json } from "./code.tsx";
import { Fold, gistOf, Heading } from "./fold.tsx";
import { Icon } from "./icons.tsx";
import { isStored, Link, Picture } from "./links.tsx";
import { Markdown } from "./markdown/markdown.tsx";
import { Question } from "./question.tsx";
import { Tool } from "./tool.tsx";
import type { Actions } from "./use-actions.ts";

type Part = UIMessage["parts"][number];

/** The answer that parts belong to. It has `actions` while it can take the user's replies. */
export interface Owner {
  actions?: Actions | undefined;
  metadata?: MessageMetadata | undefined;
}

export function Parts({ parts, owner }: { parts: Part[]; owner: Owner }) {
  return parts.map((part, index) => (
    <Contained key={index} part={part}>
      <AnyPart part={part} owner={owner} />
    </Contained>
  ));
}

/** Tools and models can produce anything. A part that cannot be drawn must not blank the page. */
class Contained extends Component<{ part: unknown; children: ReactNode }, { hasFailed: boolean }> {
  override state = { hasFailed: false };

  static getDerivedStateFromError() {
    return { hasFailed: true };
  }

  override render() {
    return this.state.hasFailed ? <Json value={this.props.part} /> : this.props.children;
  }
}

function AnyPart({ part, owner }: { part: Part; owner: Owner }) {
  if (isToolPart(part)) {
    const question = questionOf(part);
    return question ? <Question {...{ part, question, owner }} /> : <Tool {...{ part, owner }} />;
  }
  switch (part.type) {
    case "step-start":
      return null;
    case "text":
      return <Markdown text={part.text} isStreaming={part.state === "streaming"} />;
    case "reasoning": {
      const isStreaming = part.state === "streaming";
      return (
        <Fold className="reasoning" summary={isStreaming ? "Thinking…" : "Reasoning"}>
          <Markdown text={part.text} isStreaming={isStreaming} />
        </Fold>
      );
    }
    case "file":
    case "reasoning-file":
      return <Attachment {...part} />;
    case "source-url":
      return (
        <Link className="chip" href={part.url}>
          <Icon name="link" />
          <span>{part.title || part.url}</span>
        </Link>
      );
    case "source-document":
      return (
        <span className="chip">
          <Icon name="file" />
          <span>{part.title}</span>
        </span>
      );
  }
  const value = "data" in part ? part.data : part;
  if (part.type === "data-task" && isTask(value)) return <Task {...value} />;
  const summary = (
    <Heading icon="data" name={part.type.replace(/^data-/, "")} gist={gistOf(value)} />
  );
  return (
    <Fold className="card" summary={summary}>
      <Json value={value} />
    </Fold>
  );
}

interface Progress {
  title: string;
  done: number;
  total: number;
}

function isTask(value: unknown): value is Progress {
  const { title, done, total } = (value ?? {}) as Partial<Progress>;
  return typeof title === "string" && typeof done === "number" && typeof total === "number";
}

function Task({ title, done, total }: Progress) {
  return (
    <label className={`card task ${done >= total ? "good" : "quiet"}`}>
      <Icon name={done >= total ? "check" : "pulse"} />
      <span>{title}</span>
      <progress value={done} max={total} />
      <em>
        {done} of {total}
      </em>
    </label>
  );
}

const SHOWN_IMAGE = /^image\/(png|jpeg|gif|webp|avif|bmp|svg\+xml)$/;

export function isShownImage({ url, mediaType }: { url: string; mediaType: string }): boolean {
  return isStored(url) && SHOWN_IMAGE.test(mediaType);
}

export function Attachment({ url, mediaType, filename = mediaType }: Omit<FileUIPart, "type">) {
  if (isShownImage({ url, mediaType }))
    return (
      <a href={url} download={filename}>
        <img className="picture" src={url} alt={filename} />
      </a>
    );
  if (!isStored(url) && mediaType.startsWith("image/")) return <Picture url={url} alt={filename} />;
  const label = (
    <>
      <Icon name="file" />
      <span>{filename}</span>
    </>
  );
  if (!isStored(url) && !url.startsWith("data:"))
    return (
      <Link className="chip" href={url}>
        {label}
      </Link>
    );
  return (
    <a className="chip" href={url} download={filename}>
      {label}
    </a>
  );
}
