import { memo } from "react";
import { parse } from "sugar-high/core";
import { lang, languages } from "sugar-high/lang";
import { CopyButton } from "./buttons.tsx";

/** Past this many characters, a span for each token costs more than the colours are worth. */
const MOST_COLOURED = 12_000;
const COLOURED = new Set(["keyword", "string", "class", "property", "entity", "comment"]);

const Coloured = memo(function Coloured({ text, language }: { text: string; language: string }) {
  const known = languages.find(({ id }) => id === lang(language));
  if (!known || text.length > MOST_COLOURED) return text;
  return parse(text, known.config).lines.flatMap(({ tokens }, line) => [
    line > 0 && "\n",
    ...tokens.map(({ type, value }, index) =>
      COLOURED.has(type) ? (
        <span key={`${line} ${index}`} className={`token-${type}`}>
          {value}
        </span>
      ) : (
        value
      ),
    ),
  ]);
});

export function CodeBlock({ text, language }: { text: string; language: string }) {
  return (
    <figure className="code">
      <figcaption>
        {language || "text"} <CopyButton text={text} label="Copy the code" />
      </figcaption>
      <pre tabIndex={0}>
        <code>
          <Coloured text={text} language={language} />
        </code>
      </pre>
    </figure>
  );
}

export function Json({ value }: { value: unknown }) {
  return (
    <pre className="json" tabIndex={0}>
      {typeof value === "string" ? (
        value
      ) : (
        <Coloured text={JSON.stringify(value, null, 2)} language="json" />
      )}
    </pre>
  );
}
