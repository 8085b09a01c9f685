import "./no-eval.ts";
import { createRoot } from "react-dom/client";
import { App } from "./app.tsx";
import { Session } from "./session.ts";

createRoot(document.getElementById("root")!).render(<App session={new Session()} />);
