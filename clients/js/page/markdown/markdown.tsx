/** markdown-it's tokens become React elements. No string ever becomes HTML. */

import type { Token } from "markdown-it";
import { createElement, Fragment, memo, useDeferredValue, useMemo, type ReactNode } from "react";
import { CodeBlock } from "../code.tsx";
import { Link, Picture } from "../links.tsx";
import { Maths } from "./maths.tsx";
import { outline, parse } from "./parser.ts";

/** As a text grows, only the blocks that changed are parsed and drawn again. */
export const Markdown = memo(function Markdown(props: { text: string; isStreaming: boolean }) {
  // Typing and scrolling come before the next tokens.
  const deferred = useDeferredValue(props.text);
  const shown = props.isStreaming ? deferred : props.text;
  const { blocks, definitions } = useMemo(() => outline(shown), [shown]);
  return (
    <div className="markdown">
      {blocks.map((source, index) => (
        <Block key={index} {...{ source, definitions }} />
      ))}
    </div>
  );
});

const Block = memo(function Block(props: { source: string; definitions: string }) {
  return draw(parse(props.source, props.definitions).values(), props.source);
});

/** Draws tokens up to the one that closes the enclosing element. */
function draw(tokens: Iterator<Token, undefined>, source: string): ReactNode {
  const nodes: ReactNode[] = [];
  for (let token; (token = tokens.next().value) && token.nesting >= 0;) {
    const inside = token.nesting ? tokens : token.children?.values();
    const node = element(token, inside && draw(inside, source), source);
    nodes.push(typeof node === "string" ? node : <Fragment key={nodes.length}>{node}</Fragment>);
  }
  return nodes;
}

function element(token: Token, children: ReactNode, source: string): ReactNode {
  const attribute = (name: string) => token.attrGet(name)?.toString();
  switch (token.type) {
    case "inline":
      return children;
    case "text":
      return token.content;
    case "code_inline":
      return <code>{token.content}</code>;
    case "fence":
    case "code_block": {
      const [text, language] = [token.content.replace(/\n$/, ""), token.info.trim().split(/\s/)[0]];
      if (language === "math") return <Maths tex={text} isBlock />;
      return <CodeBlock text={text} language={language ?? ""} />;
    }
    case "math":
      return <Maths tex={token.content} isBlock={token.block} />;
    case "s_open":
      return <del>{children}</del>;
    case "link_open":
      return <Link href={attribute("href")!}>{children}</Link>;
    case "image":
      return <Picture url={attribute("src")!} alt={token.content} />;
    case "checkbox_input":
      return <input type="checkbox" checked={attribute("checked") !== undefined} disabled />;
    case "table_open":
      return (
        <div className="table" dir="auto" tabIndex={0}>
          <table>{children}</table>
        </div>
      );
    case "footnote_ref":
      return <sup>[{String(token.meta!.label)}]</sup>;
    case "footnote_reference_open":
      return (
        <div className="footnote" dir="auto">
          <span>[{String(token.meta!.label)}]</span>
          <div>{children}</div>
        </div>
      );
    case "reference_definition":
      return (
        <p className="footnote">
          {source
            .split("\n")
            .slice(...token.map!)
            .join(" ")}
        </p>
      );
  }
  // The paragraphs of a tight list are hidden.
  if (token.hidden) return children;
  const [className, start, value] = ["class", "start", "value"].map(attribute);
  const align = attribute("style")?.replace("text-align:", "");
  // An answer may change its language, so each top-level block finds its own direction.
  const dir = token.block && token.level === 0 ? "auto" : undefined;
  // The style sheet makes room for the first number's digits.
  const style = start && { "--digits": start.length };
  return createElement(
    token.tag,
    { className, start, value, dir, style, "data-align": align },
    children,
  );
}
