import { ManywireError } from "./errors.ts";

/**
 * Opens a link that carries frames as JSON text. It is called again after the link closes, and
 * while the link is still open if its server seems to be shutting down.
 *
 * Call `close` with no error if a new link is worth trying. Neither callback may be called
 * before the channel has returned.
 */
export type Channel = (events: {
  message(text: string): void;
  close(error?: ManywireError): void;
}) => Link;

/** Is told which share of a frame has left, from 0 to 1. */
export type OnProgress = (fraction: number) => void;

export interface Link {
  /** Sends a frame, or holds it until the link is open. A link need not report progress. */
  send(text: string, onProgress?: OnProgress): void;
  close(): void;
  /** Bytes that have not left yet, so that a slow upload is not taken for a dead link. */
  backlog?(): number;
}

const PROGRESS_INTERVAL = 100;
const MESSAGE_TOO_BIG = 1009;
const TOO_LARGE = "The request is past the server's request_size limit.";

/** A channel to `manywire serve` or a mounted app. In a page, `url` may be relative. */
export function webSocket(url: string | URL = "/api/chat"): Channel {
  return (events) => {
    const address = new URL(url, globalThis.location?.href);
    address.protocol = address.protocol.replace("http", "ws");
    const socket = new WebSocket(address);
    const early: Parameters<Link["send"]>[] = [];
    let written = 0;
    const send: Link["send"] = (text, onProgress) => {
      if (socket.readyState === socket.CONNECTING) return void early.push([text, onProgress]);
      if (socket.readyState !== socket.OPEN) return;
      socket.send(text);
      const start = written;
      written += text.length;
      if (!onProgress) return;
      const timer = setInterval(() => {
        const fraction = (written - socket.bufferedAmount - start) / text.length;
        if (fraction >= 1 || socket.readyState !== socket.OPEN) clearInterval(timer);
        else onProgress(Math.max(fraction, 0));
      }, PROGRESS_INTERVAL);
    };
    socket.onopen = () => early.splice(0).forEach((frame) => send(...frame));
    socket.onmessage = ({ data }) => events.message(data);
    // Node reports a failure to connect with no close event.
    socket.onerror = () => events.close();
    socket.onclose = ({ code }) =>
      events.close(
        code === MESSAGE_TOO_BIG ? new ManywireError(TOO_LARGE, "too-large", 413) : undefined,
      );
    return { send, close: () => socket.close(), backlog: () => socket.bufferedAmount };
  };
}

type Listen = (type: any, listener: (event: any) => void) => unknown;

/** A `MessagePort` of a browser or Node, or Electron's `MessagePortMain`. */
export type Port = { postMessage(text: string): void; start(): void } & (
  { addEventListener: Listen; removeEventListener: Listen } | { on: Listen; off: Listen }
);

/** A channel to a host that passed the port's other end to `Sidecar.serve`. */
export function messagePort(port: Port): Channel {
  const [on, off] =
    "addEventListener" in port
      ? [port.addEventListener.bind(port), port.removeEventListener.bind(port)]
      : [port.on.bind(port), port.off.bind(port)];
  let closed: ManywireError | undefined;
  on("close", () => (closed = new ManywireError("The host closed the port.", "closed", 500)));

  return (events) => {
    const onMessage = ({ data }: { data: string }) => events.message(data);
    const onClose = () => events.close(closed);
    on("message", onMessage);
    on("close", onClose);
    port.start();
    if (closed) queueMicrotask(onClose);
    return {
      send: (text) => port.postMessage(text),
      close() {
        off("message", onMessage);
        off("close", onClose);
      },
    };
  };
}
