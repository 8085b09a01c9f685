/** Markdown is drawn from its tokens as React elements. No string ever becomes HTML. */

import type { MarkedToken, Token, Tokens } from "marked";
import { createElement, Fragment, memo, type ComponentProps, type ReactNode } from "react";
import { CodeBlock } from "./code.tsx";
import { Icon } from "./icons.tsx";
import { useBlocks } from "./use-blocks.ts";

export const Markdown = memo(function Markdown(props: { text: string; isStreaming: boolean }) {
  return (
    <div className="markdown" dir="auto">
      {useBlocks(props.text, props.isStreaming).map((token, index) => (
        <Block key={index} token={token} />
      ))}
    </div>
  );
});

const Block = memo(({ token }: { token: Token }) => draw(token as MarkedToken));

function drawAll(tokens: Token[]): ReactNode {
  return tokens.map((token, index) => (
    <Fragment key={index}>{draw(token as MarkedToken)}</Fragment>
  ));
}

function draw(token: MarkedToken): ReactNode {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "paragraph":
      return <p>{drawAll(token.tokens)}</p>;
    case "heading":
      return createElement(`h${token.depth}`, null, drawAll(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return createElement(token.type, null, drawAll(token.tokens));
    case "br":
    case "hr":
      return createElement(token.type);
    case "list": {
      const items = drawAll(token.items);
      return token.ordered ? <ol start={Number(token.start)}>{items}</ol> : <ul>{items}</ul>;
    }
    case "list_item":
      return <li className={token.task ? "to-do" : undefined}>{drawAll(token.tokens)}</li>;
    case "checkbox":
      return <input type="checkbox" checked={token.checked} disabled />;
    case "table":
      return <Table {...token} />;
    case "code":
      return <CodeBlock text={token.text} language={token.lang?.split(/\s/)[0] ?? ""} />;
    case "codespan":
      return <code>{token.text}</code>;
    case "link":
      return <Link href={decoded(token.href)}>{drawAll(token.tokens)}</Link>;
    case "image":
      return <Picture url={decoded(token.href)} alt={token.text} />;
    case "html":
      return token.block ? <p className="verbatim">{token.text}</p> : token.text;
    case "escape":
      return token.text;
    case "text":
      return token.tokens ? drawAll(token.tokens) : decoded(token.text);
  }
}

/** Only a match of the pattern is parsed, so there is never a tag in it. */
function decoded(text: string): string {
  return text.replace(
    /&#?\w+;/g,
    (entity) => new DOMParser().parseFromString(`<body>${entity}`, "text/html").body.textContent,
  );
}

function Table({ header, rows }: Tokens.Table) {
  const cells = (Cell: "th" | "td", row: Tokens.TableCell[]) =>
    row.map(({ tokens, align }, index) => (
      <Cell key={index} data-align={align}>
        {drawAll(tokens)}
      </Cell>
    ));
  return (
    <div className="table">
      <table>
        <thead>
          <tr>{cells("th", header)}</tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={index}>{cells("td", row)}</tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** A link to the web or to a mail address. Any other is left as its text. */
export function Link({ href, ...rest }: ComponentProps<"a"> & { href: string }) {
  if (!/^(https?:\/\/|mailto:)/i.test(href))
    return <span className={rest.className}>{rest.children}</span>;
  return <a href={href} title={href} target="_blank" rel="noreferrer" {...rest} />;
}

/** Fetching an image would carry whatever a model put in its address, so that takes a click. */
export function Picture({ url, alt }: { url: string; alt: string }) {
  if (url.startsWith("data:image/")) return <img className="picture" src={url} alt={alt} />;
  return (
    <Link className="chip" href={url}>
      <Icon name="link" />
      <span>Image: {alt || url}</span>
    </Link>
  );
}
