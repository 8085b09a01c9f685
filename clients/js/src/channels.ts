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

export interface Link {
  /** Sends a frame, or holds it until the link is open. */
  send(text: string): void;
  close(): void;
  /** Bytes that have not left yet, so that a slow upload is not taken for a dead link. */
  backlog?(): number;
}

const MESSAGE_TOO_BIG = 1009;
const TOO_LARGE = "The request is past the server's request_size limit.";

/** A channel to `manywire serve` or a mounted app. In a page, `url` may be relative. */
export function webSocket(url: string | URL = "/api/chat"): Channel {
  return (events) => {
    const address = new URL(url, globalThis.location?.href);
    address.protocol = address.protocol.replace("http", "ws");
    const socket = new WebSocket(address);
    const early: string[] = [];
    socket.onopen = () => early.splice(0).forEach((text) => socket.send(text));
    socket.onmessage = ({ data }) => events.message(data);
    // Node reports a failure to connect with no close event.
    socket.onerror = () => events.close();
    socket.onclose = ({ code }) =>
      events.close(
        code === MESSAGE_TOO_BIG ? new ManywireError(TOO_LARGE, "too-large", 413) : undefined,
      );
    return {
      send(text) {
        if (socket.readyState === socket.CONNECTING) early.push(text);
        else if (socket.readyState === socket.OPEN) socket.send(text);
      },
      close: () => socket.close(),
      backlog: () => socket.bufferedAmount,
    };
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
