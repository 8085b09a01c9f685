/** Plans a form from the JSON Schema of a question, and reads the answer out of that form. */

interface Schema {
  type?: string | string[];
  $ref?: string;
  $defs?: Record<string, Schema>;
  anyOf?: Schema[];
  oneOf?: Schema[];
  const?: unknown;
  enum?: unknown[];
  enumNames?: string[];
  items?: Schema;
  properties?: Record<string, Schema>;
  required?: string[];
  title?: string;
  description?: string;
  default?: unknown;
  format?: string;
  minimum?: number;
  maximum?: number;
  minLength?: number;
  maxLength?: number;
}

export interface Field {
  /** What no control fits is typed as `json`. */
  kind: "text" | "number" | "integer" | "boolean" | "choice" | "choices" | "object" | "json";
  /** The control's name, unique in the form. */
  name: string;
  schema: Schema;
  isRequired: boolean;
  /** What a control that is left empty stands for. */
  blank: null | undefined;
  options: { value: unknown; label: string }[];
  properties: [key: string, field: Field][];
}

/** A schema may refer to itself. */
const DEEPEST = 3;

export function planForm(root: Schema): Field {
  function resolve({ $ref, ...rest }: Schema): Schema {
    return { ...root.$defs?.[$ref?.replace("#/$defs/", "") ?? ""], ...rest };
  }

  function plan(given: Schema, name: string, isNeeded: boolean, depth: number): Field {
    const { anyOf, oneOf, ...own } = resolve(given);
    const all = (anyOf ?? oneOf)?.map(resolve) ?? [own.type].flat().map((type) => ({ type }));
    const branches = all.filter(({ type }) => type !== "null");
    const isNullable = branches.length < all.length;
    const schema: Schema =
      branches.length === 1
        ? { ...branches[0], ...own, type: branches[0]!.type }
        : { ...own, anyOf: branches };
    const isRequired = isNeeded && !isNullable;
    const options = optionsOf(schema.type === "array" ? resolve(schema.items ?? {}) : schema);
    // An object that may be left out would need a control of its own for that.
    const entries = isRequired && depth < DEEPEST ? schema.properties : undefined;
    const properties = Object.entries(entries ?? {}).map(([key, inner], index): [string, Field] => [
      key,
      plan(inner, `${name}.${index}`, schema.required?.includes(key) ?? false, depth + 1),
    ]);
    const kind = entries ? "object" : kindOf(schema, options.length > 0);
    const blank = isNullable && isNeeded ? null : undefined;
    return { kind, name, schema, isRequired, blank, options, properties };
  }

  return plan(root, "answer", true, 0);
}

function kindOf({ type }: Schema, hasOptions: boolean): Field["kind"] {
  if (hasOptions) return type === "array" ? "choices" : "choice";
  if (type === "number" || type === "integer" || type === "boolean") return type;
  return type === "string" ? "text" : "json";
}

function optionsOf(schema: Schema): Field["options"] {
  const option = (value: unknown, title?: string) => ({ value, label: title ?? String(value) });
  if (schema.enum) return schema.enum.map((value, at) => option(value, schema.enumNames?.[at]));
  const branches = schema.anyOf ?? schema.oneOf ?? [schema];
  const areConstants = branches.every((branch) => "const" in branch);
  return areConstants ? branches.map((branch) => option(branch.const, branch.title)) : [];
}

export function readForm(field: Field, form: FormData): unknown {
  const texts = form.getAll(field.name) as string[];
  const [text = ""] = texts;
  const chosen = (index: string) => field.options[Number(index)]!.value;
  switch (field.kind) {
    case "object": {
      const entries = field.properties.map(([key, inner]) => [key, readForm(inner, form)]);
      return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
    }
    case "boolean":
      return texts.length > 0;
    case "choices":
      return texts.length > 0 || field.isRequired ? texts.map(chosen) : field.blank;
  }
  if (text === "") return field.blank;
  if (field.kind === "choice") return chosen(text);
  return field.kind === "text" ? text : field.kind === "json" ? JSON.parse(text) : Number(text);
}
