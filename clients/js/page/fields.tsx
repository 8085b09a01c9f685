import type { ComponentProps } from "react";
import type { Field } from "./schema.ts";

const INPUT_TYPES: Record<string, string> = { email: "email", uri: "url", date: "date" };

/** The controls of a field. The browser checks them, and `readForm` reads them. */
export function Controls({ field, label }: { field: Field; label: string }) {
  const { kind, name, schema, isRequired: required, options } = field;
  const initial = schema.default ?? undefined;
  const caption = (
    <span>
      {label}
      {!required && kind !== "boolean" && <small> (optional)</small>}
    </span>
  );
  const hint = schema.description && <small>{schema.description}</small>;
  if (kind === "object" || kind === "choice" || kind === "choices") {
    return (
      <fieldset className={`labelled ${kind}`}>
        <legend>{caption}</legend>
        {field.properties.map(([key, inner]) => (
          <Controls key={key} field={inner} label={inner.schema.title ?? key} />
        ))}
        {options.map(({ value, label }, index) => (
          <label key={index} className="option">
            <input
              type={kind === "choice" ? "radio" : "checkbox"}
              name={name}
              value={index}
              required={required && kind === "choice"}
              defaultChecked={[initial].flat().some((one) => one === value)}
            />
            {label}
          </label>
        ))}
        {kind !== "object" && hint}
      </fieldset>
    );
  }
  if (kind === "boolean") {
    return (
      <label className="option">
        <input type="checkbox" name={name} defaultChecked={initial === true} />
        {caption} {hint}
      </label>
    );
  }
  return (
    <label className="labelled">
      {caption}
      {kind === "json" ? (
        <JsonField {...{ name, required, initial }} />
      ) : (
        <input
          className="field"
          {...{ name, required }}
          type={kind === "text" ? (INPUT_TYPES[schema.format ?? ""] ?? "text") : "number"}
          step={kind === "number" ? "any" : undefined}
          min={schema.minimum}
          max={schema.maximum}
          minLength={schema.minLength}
          maxLength={schema.maxLength}
          defaultValue={initial as string | undefined}
          autoComplete="off"
        />
      )}
      {hint}
    </label>
  );
}

/** A box whose form cannot be submitted until it is empty or holds JSON. */
export function JsonField({ initial, ...rest }: ComponentProps<"textarea"> & { initial: unknown }) {
  const text = JSON.stringify(initial, null, 2) ?? "";
  return (
    <textarea
      className="field json"
      placeholder="JSON"
      spellCheck={false}
      rows={Math.min(text.split("\n").length + 1, 12)}
      defaultValue={text}
      onChange={({ target }) => target.setCustomValidity(faultIn(target.value))}
      {...rest}
    />
  );
}

function faultIn(json: string): string {
  try {
    if (json !== "") JSON.parse(json);
    return "";
  } catch (error) {
    return `This is not JSON. ${(error as Error).message}`;
  }
}
