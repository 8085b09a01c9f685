import type { UIMessage } from "ai";
import { useState, type FormEvent } from "react";
import type { ToolPart } from "../src/pauses.ts";
import { hasNews, statusOf } from "./call-status.ts";
import { Json } from "./code.tsx";
import { JsonField } from "./fields.tsx";
import { Fold, gistOf, Heading } from "./fold.tsx";
import { Parts, type Owner } from "./parts.tsx";
import type { Actions } from "./use-actions.ts";

export function Tool({ part, owner }: { part: ToolPart; owner: Owner }) {
  const { input, output, errorText, approval } = part;
  const { icon, label, tone } = statusOf(part, owner);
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
      <Fold className="" summary={summary} isOpen={isAsking || hasNews(part) || isMessage(output)}>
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
                <Parts parts={output.parts} owner={{ metadata: owner.metadata }} />
              </div>
            ) : (
              <Json value={output} />
            )}
          </>
        )}
        {errorText && <p className="tool-error">{errorText}</p>}
      </Fold>
      {isAsking && approval && owner.actions && (
        <Approval
          id={approval.id}
          input={input}
          isEditable={owner.metadata?.editable?.includes(part.toolCallId) ?? false}
          decide={owner.actions.decide}
        />
      )}
    </section>
  );
}

interface ApprovalProps {
  id: string;
  input: unknown;
  isEditable: boolean;
  decide: Actions["decide"];
}

function Approval({ id, input, isEditable, decide }: ApprovalProps) {
  const [isEditing, setEditing] = useState(false);
  function approve(event: FormEvent<HTMLFormElement>) {
    event.preventDefault();
    const edited = new FormData(event.currentTarget).get("input") as string | null;
    void decide({ id, approved: true, input: edited === null ? undefined : JSON.parse(edited) });
  }
  return (
    <form onSubmit={approve}>
      {isEditing && (
        <label className="labelled">
          <span>Run it with</span>
          <JsonField name="input" aria-label="Edited input" initial={input} required autoFocus />
        </label>
      )}
      <div className="buttons">
        <span>Let the agent run this?</span>
        {isEditable && (
          <button type="button" className="button" onClick={() => setEditing(!isEditing)}>
            {isEditing ? "Undo changes" : "Change the input"}
          </button>
        )}
        <button type="button" className="button" onClick={() => decide({ id, approved: false })}>
          Deny
        </button>
        <button className="button primary">Approve</button>
      </div>
    </form>
  );
}

function isMessage(value: unknown): value is UIMessage {
  const { role, parts } = (value ?? {}) as Partial<UIMessage>;
  return role === "assistant" && Array.isArray(parts);
}
