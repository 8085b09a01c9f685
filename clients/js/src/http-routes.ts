/** Turns a frame into the HTTP request that means the same, and a refusal back into an error. */

import { disconnected, ManywireError } from "./errors.ts";
import { fromBase64 } from "./files.ts";
import type { Request } from "./frames.ts";

export type Frame = Request & { requestId: string };

export interface HttpRequest {
  method: string;
  url: URL;
  headers: Headers;
  body: Blob | null;
}

const ROUTES: Record<Exclude<Request["type"], "ping" | "download">, [string, string]> = {
  send: ["POST", "?format=frames"],
  resume: ["GET", "/{id}/stream?format=frames"],
  join: ["GET", "/{id}/events"],
  stop: ["POST", "/{id}/stop"],
  agents: ["GET", "/agents/names"],
  list: ["GET", ""],
  describe: ["GET", "/{id}"],
  rename: ["PATCH", "/{id}"],
  delete: ["DELETE", "/{id}"],
  history: ["GET", "/{id}/messages"],
  post: ["POST", "/{id}/messages"],
  versions: ["GET", "/{id}/messages/{messageId}/versions"],
  select: ["POST", "/{id}/select"],
  rate: ["PUT", "/{id}/messages/{messageId}/feedback"],
  feedback: ["GET", "/{id}/feedback"],
  upload: ["POST", "/{id}/files"],
};

const CODES: Record<number, string> = {
  400: "bad-request",
  401: "unauthenticated",
  403: "forbidden",
  404: "not-found",
  409: "conflict",
  410: "deleted",
  413: "too-large",
  429: "too-many",
  503: "unavailable",
};

/** `base` is the address of `/api/chat`. */
export function requestFor(frame: Frame, base: URL): HttpRequest {
  const { type, requestId: _, headers: given, ...fields } = frame;
  const headers = new Headers(given);
  const locate = (path: string) => new URL(base.pathname.replace(/\/$/, "") + path, base);
  if (type === "download") {
    // Only the file's id is taken from the link, so credentials never go to another host.
    const { pathname, search } = new URL(fields.url as string, base);
    const url = locate(`/files/${pathname.split("/").at(-1)}${search}`);
    return { method: "GET", url, headers, body: null };
  }
  const [method, pattern] = ROUTES[type as keyof typeof ROUTES];
  const url = locate(
    pattern.replace(/\{(\w+)\}/g, (_, name: string) => {
      const value = fields[name] as string;
      delete fields[name];
      return pathSegment(name, value);
    }),
  );
  let body: Blob | null = null;
  if (type === "upload") {
    body = new Blob([fromBase64(fields.data as string)], { type: fields.mediaType as string });
    if (fields.filename) url.searchParams.set("filename", fields.filename as string);
  } else if (method === "GET") {
    for (const [name, value] of Object.entries(fields)) {
      url.searchParams.set(name, typeof value === "string" ? value : JSON.stringify(value));
    }
  } else if (Object.keys(fields).length > 0) {
    body = new Blob([JSON.stringify(fields)], { type: "application/json" });
  }
  return { method, url, headers, body };
}

/** A URL resolves `.` and `..`, even when they are escaped, and would name another route. */
function pathSegment(name: string, value: string): string {
  if (!/^\.{0,2}$/.test(value)) return encodeURIComponent(value);
  throw new ManywireError(`${name}: "${value}" cannot be part of a URL.`, "bad-request", 400);
}

export async function refusalIn(response: Response): Promise<ManywireError> {
  const { status, headers } = response;
  // A proxy answers with these while the server behind it is down.
  if (status === 502 || status === 504) return disconnected();
  // The server refuses in plain text, and a proxy with a web page.
  const text = await response.text();
  const isPlain = headers.get("content-type")?.startsWith("text/plain");
  const message = (isPlain && text) || `The request was refused with status ${status}.`;
  return new ManywireError(message, CODES[status] ?? "internal", status);
}
