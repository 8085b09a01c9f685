import type { FormEvent } from "react";
import type { Question as Asked } from "../src/index.ts";
import type { ToolPart } from "../src/pauses.ts";
import { statusOf } from "./call-status.ts";
import { Controls } from "./fields.tsx";
import { Icon } from "./icons.tsx";
import { Link } from "./links.tsx";
import type { Owner } from "./parts.tsx";
import { planForm, readForm } from "./schema.ts";
import type { Actions } from "./use-actions.ts";

/** What a tool asks the user, with a form while it waits and the answer afterwards. */
export function Question(props: { part: ToolPart; question: Asked; owner: Owner }) {
  const { part, question, owner } = props;
  const { server, url } = question;
  const actions = part.state === "input-available" ? owner.actions : undefined;
  const { label } = statusOf(part, owner);
  return (
    <section className={`card question ${actions ? "asking" : ""}`} aria-label="A tool's question">
      <header>
        <Icon name="question" />
        <p dir="auto">
          {server && <small>{server} asks</small>}
          {url ? question.question.replace(`\n${url}`, "") : question.question}
          {url && <Link href={url}>{url}</Link>}
        </p>
        {part.state === "output-error" && <em>{label === "Failed" ? "Declined" : label}</em>}
      </header>
      {actions && <Reply id={part.toolCallId} {...{ question, actions }} />}
      {part.state === "output-available" && (
        <p className="reply" dir="auto">
          {url && part.output ? "Done" : inWords(part.output)}
        </p>
      )}
    </section>
  );
}

function Reply({ id, question, actions }: { id: string; question: Asked; actions: Actions }) {
  const field = planForm(question.responseSchema);
  const isYesOrNo = field.kind === "boolean";
  function submit(event: FormEvent<HTMLFormElement>) {
    event.preventDefault();
    void actions.answer(id, isYesOrNo || readForm(field, new FormData(event.currentTarget)));
  }
  return (
    <form onSubmit={submit}>
      {!isYesOrNo && <Controls field={field} label="Your answer" />}
      <div className="buttons">
        <span>{question.url && "Open the link, then come back."}</span>
        <button type="button" className="button" onClick={() => actions.decline(id)}>
          Decline
        </button>
        {isYesOrNo && !question.url && (
          <button type="button" className="button" onClick={() => actions.answer(id, false)}>
            No
          </button>
        )}
        <button className="button primary">
          {question.url ? "Done" : isYesOrNo ? "Yes" : "Submit"}
        </button>
      </div>
    </form>
  );
}

function inWords(value: unknown): string {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (typeof value !== "object" || value === null) return String(value ?? "–");
  if (Array.isArray(value)) return value.map(inWords).join(", ");
  return Object.entries(value)
    .map(([key, item]) => `${key}: ${inWords(item)}`)
    .join("\n");
}
