import { useEffect } from "react";
import { openChat, readLink } from "./address.ts";

export function SignIn({ problem, onToken }: { problem: string; onToken(token: string): void }) {
  useEffect(() => void (document.title = "Sign in"), []);
  function submit(form: FormData) {
    const text = String(form.get("token")).trim();
    const { token, chat } = readLink(text);
    if (chat) openChat(chat);
    onToken(token ?? text);
  }
  return (
    <main className="sign-in">
      <form action={submit}>
        <img src="icon.svg" alt="" width={44} height={44} />
        <h1>This server needs a token</h1>
        <p>
          Paste your token, or a link that has one, such as the link that{" "}
          <code>manywire serve</code> printed.
        </p>
        <input
          name="token"
          type="password"
          className="field"
          aria-label="Token"
          placeholder="Link or token"
          autoComplete="off"
          autoFocus
          required
        />
        {problem && <p role="alert">{problem}</p>}
        <button className="button primary">Continue</button>
      </form>
    </main>
  );
}
