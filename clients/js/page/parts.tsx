import type { FileUIPart, UIMessage } from "ai";
import { Component, useState, type ReactNode } from "react";
import { isToolPart, type ToolPart } from "../src/pauses.ts";
import { Json } from "./code.tsx";
import { Icon, type IconName } from "./icons.tsx";
import { isStored, Link, Picture } from "./links.tsx";
import { Markdown } from "./markdown/markdown.tsx";

type Part = UIMessage["parts"][number];

export type Decide = (approvalId: string, approved: boolean) => void;

export function Parts({ parts, decide }: { parts: Part[]; decide?: Decide | undefined }) {
  return parts.map((part, index) => (
    <Contained key={index} part={part}>
      <AnyPart part={part} decide={decide} />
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

function AnyPart({ part, decide }: { part: Part; decide: Decide | undefined }) {
  if (isToolPart(part)) return <Tool part={part} decide={decide} />;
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

interface FoldProps {
  className: string;
  summary: ReactNode;
  /** How it stands until the reader opens or closes it. */
  isOpen?: boolean;
  children: ReactNode;
}

/** Draws its content only while it is open. */
function Fold({ className, summary, isOpen = false, children }: FoldProps) {
  const [choice, setChoice] = useState<boolean>();
  const open = choice ?? isOpen;
  return (
    <div className={`fold ${className}`}>
      <button aria-expanded={open} onClick={() => setChoice(!open)}>
        {summary}
        <Icon name="chevron" />
      </button>
      {open && <div className="fold-body">{children}</div>}
    </div>
  );
}

function Heading({ icon, name, gist }: { icon: IconName; name: string; gist: string }) {
  return (
    <>
      <Icon name={icon} />
      <b>{name}</b>
      <span className="gist">{gist}</span>
    </>
  );
}

/** A value on one line. */
function gistOf(value: unknown): string {
  if (typeof value !== "object" || value === null) return String(value ?? "").slice(0, 160);
  const items = Object.entries(value).slice(0, 8);
  const label = (key: string) => (Array.isArray(value) ? "" : `${key}: `);
  return items
    .map(([key, item]) => label(key) + gistOf(item))
    .join(", ")
    .slice(0, 160);
}

function standing({
  state,
  approval,
  preliminary,
  providerExecuted,
}: ToolPart): [IconName, string, tone: string] {
  if (state === "approval-requested") return ["shield", "Needs approval", "asking"];
  if (state === "output-denied" || approval?.approved === false)
    return ["close", "Denied", "quiet"];
  if (state === "output-error") return ["alert", "Failed", "bad"];
  if (state === "output-available" && !preliminary) return ["check", "Done", "good"];
  if (state === "input-available" && !providerExecuted)
    return ["data", "Waiting for a client", "quiet"];
  return ["spinner", state === "approval-responded" ? "Approved" : "Running", "quiet"];
}

function Tool({ part, decide }: { part: ToolPart; decide: Decide | undefined }) {
  const { input, output, errorText, approval } = part;
  const [icon, label, tone] = standing(part);
  const name = part.title ?? part.toolName ?? part.type.slice("tool-".length);
  const isAsking = part.state === "approval-requested";
  const summary = (
    <>
      <Heading icon={icon} name={name} gist={gistOf(input)} />
      <em>{label}</em>
    </>
  );
  return (
    <section className={`card tool ${tone}`} aria-label={`Tool ${name}`}>
      <Fold className="" summary={summary} isOpen={isAsking || !!errorText || isMessage(output)}>
        {input !== undefined && (
          <>
            <h4>Input</h4>
            <Json value={input} />
          </>
        )}
        {output !== undefined && (
          <>
            <h4>{isMessage(output) ? "Sub-agent" : "Output"}</h4>
            {isMessage(output) ? (
              <div className="nested">
                <Parts parts={output.parts} />
              </div>
            ) : (
              <Json value={output} />
            )}
          </>
        )}
        {errorText && <p className="tool-error">{errorText}</p>}
      </Fold>
      {isAsking && approval && decide && (
        <div className="buttons">
          <span>Let the agent run this?</span>
          <button className="button" onClick={() => decide(approval.id, false)}>
            Deny
          </button>
          <button className="button primary" onClick={() => decide(approval.id, true)}>
            Approve
          </button>
        </div>
      )}
    </section>
  );
}

function isMessage(value: unknown): value is UIMessage {
  const { role, parts } = (value ?? {}) as Partial<UIMessage>;
  return role === "assistant" && Array.isArray(parts);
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

export function Attachment({ url, mediaType, filename = mediaType }: Omit<FileUIPart, "type">) {
  if (isStored(url) && SHOWN_IMAGE.test(mediaType))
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
