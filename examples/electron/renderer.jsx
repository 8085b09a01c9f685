import { ManywireTransport, messagePort } from "manywire";
import { useRoom } from "manywire/react";
import { createRoot } from "react-dom/client";

const { port1, port2 } = new MessageChannel();
window.postMessage("manywire", "*", [port2]);
const transport = new ManywireTransport(messagePort(port1), {
  storage: localStorage,
  storageKey: "unsent",
});

function Chat() {
  const { messages, sendMessage, stop, error } = useRoom({ transport, id: "desktop" });
  return (
    <>
      {messages.map(({ id, role, parts }) => (
        <p key={id}>
          <b>{role}: </b>
          {parts.map((part) => part.type === "text" && part.text)}
        </p>
      ))}
      {error && <p role="alert">{error.message}</p>}
      <form action={(form) => void sendMessage({ text: form.get("text") })}>
        <input name="text" aria-label="Message" autoFocus required />
        <button>Send</button>
        <button type="button" onClick={stop}>
          Stop
        </button>
      </form>
    </>
  );
}

createRoot(document.getElementById("root")).render(<Chat />);
