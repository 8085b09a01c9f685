import { useEffect, useSyncExternalStore } from "react";
import { useAddress } from "./address.ts";
import type { Session } from "./session.ts";
import { useSetting } from "./settings.ts";
import { SignIn } from "./sign-in.tsx";
import { Workspace } from "./workspace.tsx";

export function App({ session }: { session: Session }) {
  const { token, profile, problem } = useSyncExternalStore(session.subscribe, () => session.state);
  const chatId = useAddress(session.signIn);
  const [theme, setTheme] = useSetting<string>("theme", "");
  useEffect(() => void (document.documentElement.dataset.theme = theme), [theme]);
  const onToggleTheme = () => {
    const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    setTheme(isDark ? "light" : "dark");
  };

  if (profile === null) return <SignIn problem={problem} onToken={session.signIn} />;
  if (!profile) {
    return (
      <main className="sign-in">{problem && <p role="alert">{problem} Reconnecting…</p>}</main>
    );
  }
  // The key keeps everything that one user has on the page from the next.
  return (
    <Workspace
      key={profile.user.id}
      {...{ session, token, profile, problem, chatId, onToggleTheme }}
    />
  );
}
