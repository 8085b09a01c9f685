import type { ComponentProps } from "react";
import { Icon } from "./icons.tsx";

/** A link to the web or to a mail address. Any other is text, with its address as a tooltip. */
export function Link({ href, ...rest }: ComponentProps<"a"> & { href: string }) {
  if (!/^(https?:\/\/|mailto:)/i.test(href))
    return (
      <span className={rest.className} title={href}>
        {rest.children}
      </span>
    );
  return <a href={href} title={href} target="_blank" rel="noreferrer" {...rest} />;
}

/** Whether this is a file's path on the page's server, so that loading it tells no other host. */
export function isStored(url: string): boolean {
  return /^(\/[^/\\\s]+)*\/api\/chat\/files\/[0-9a-f]{32}$/.test(url);
}

/** Fetching an image would carry whatever a model put in its address, so that takes a click. */
export function Picture({ url, alt }: { url: string; alt: string }) {
  if (url.startsWith("data:image/") || isStored(url))
    return <img className="picture" src={url} alt={alt} />;
  return (
    <Link className="chip" href={url}>
      <Icon name="link" />
      <span>Image: {alt || url}</span>
    </Link>
  );
}
