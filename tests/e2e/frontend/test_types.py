"""`manywire types`, checked by the real compiler against the AI SDK's own types."""

import json
import subprocess
import sys

import pytest

TSC = ["tsc", "--noEmit", "--strict", "--skipLibCheck", "--noUnusedLocals", "--module", "nodenext"]
RUN_SAMPLES = """
import anyio, json, sys, typed_app
from manywire.core import RecordingWriter, run_handler
result = anyio.run(run_handler, typed_app.main, RecordingWriter(), "Go")
json.dump(result.message.to_wire(), open(sys.argv[1], "w"))
"""
# Each line after @ts-expect-error is a wrong use. The compiler fails if it finds no fault there.
USES = """
import type { AbstractChat, ChatOnToolCallCallback } from "ai";
import { ManywireTransport, webSocket, type MessageMetadata, type Question } from "manywire";
import type * as App from "./app.js";

type Same<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
type Flat<T> = { [Key in keyof T]: T[Key] };
export const metadata: Same<App.ChatMetadata, Flat<MessageMetadata>> = true;
export const question: Same<App.AskUserTool["input"], Flat<Question>> = true;
export const transport = new ManywireTransport<App.ChatMessage>(webSocket());

declare const chat: AbstractChat<App.ChatMessage<App.AgentTools["main"]>>;
for (const part of chat.messages[0]!.parts) {
  if (part.type === "tool-weather" && part.state === "output-available") {
    part.input.city.trim(), part.output.degreesC.toFixed(), part.output.price.trim();
    // @ts-expect-error
    part.output.secret;
    // @ts-expect-error
    part.input.unit === "kelvin";
  }
  if (part.type === "tool-draw" && part.state === "output-available") part.output.image.url.trim();
  if (part.type === "tool-research" && part.state === "output-available") {
    part.output.metadata?.output?.city.trim();
    for (const inner of part.output.parts) if (inner.type === "tool-count") inner.output?.toFixed();
  }
  // @ts-expect-error
  if (part.type === "tool-untyped") part.output?.trim();
  // @ts-expect-error
  part.type === "tool-absent";
}
export const onToolCall: ChatOnToolCallCallback<App.ChatMessage> = ({ toolCall }) => {
  if (!toolCall.dynamic && toolCall.toolName === "locate") toolCall.input.precision.trim();
};
chat.addToolOutput({ tool: "locate", toolCallId: "", output: { city: "Lyon" } });
chat.addToolOutput({ tool: "ask_user", toolCallId: "", output: 38 });
// @ts-expect-error
chat.addToolOutput({ tool: "locate", toolCallId: "", output: { town: "Lyon" } });
// @ts-expect-error
export const weighed: App.WeighTool["input"] = { node: { name: "the other Node" } };
// @ts-expect-error
export const agent: App.AgentName = "absent";
// @ts-expect-error
export type Injected = typeof App.injected;
export const both: App.ChatTools["weather"]["input"][] = [{ city: "Oslo" }, { postcode: 1 }];
export const age: Same<App.AdoptTool["input"]["age"], number | null | undefined> = true;
export const linked: App.ByHandTool["input"] = { next: { next: null } };
"""


@pytest.mark.parametrize("release", ["ai5", "ai6", "ai7"])
def test_the_types_take_right_uses_and_real_messages_and_no_wrong_use(release, project, run):
    folder = project(release)
    source = run("manywire", "types", "typed_app:runtime")
    assert "prepare_step" in source and "你好" in source
    (folder / "app.ts").write_text(source)
    run(sys.executable, "-c", RUN_SAMPLES, folder / "real.json")
    real = json.loads((folder / "real.json").read_text())
    assert sum(part.get("state") == "output-available" for part in real["parts"]) == 8
    sample = f'export const real: App.ChatMessage<App.AgentTools["main"]> = {json.dumps(real)};'
    (folder / "uses.ts").write_text(USES + sample)
    run(*TSC, "uses.ts", cwd=folder)


def test_a_plain_handler_has_open_types_until_its_agents_are_named(project, run):
    folder = project()
    run("manywire", "types", "typed_app:plain", "--out", folder / "open.ts")
    extras = ["typed_app:other", "typed_app:draw"]
    run("manywire", "types", "typed_app:plain", *extras, "--out", folder / "named.ts")
    assert "cannot be known" in (folder / "open.ts").read_text()
    assert "cannot be known" not in (folder / "named.ts").read_text()
    (folder / "uses.ts").write_text("""
        import { useChat } from "@ai-sdk/react";
        import type * as Named from "./named.js";
        import type * as Open from "./open.js";
        useChat<Open.ChatMessage>().messages[0]!.parts[0]!.type === "tool-any";
        const [part] = useChat<Named.ChatMessage>().messages[0]!.parts;
        part?.type === "tool-draw" || part?.type === "tool-weather";
        // @ts-expect-error
        part?.type === "tool-any";
    """)
    run(*TSC, "uses.ts", cwd=folder)


def test_a_failure_is_named_and_leaves_the_earlier_file(tmp_path):
    (tmp_path / "app.ts").write_text("earlier")
    command = [sys.executable, "-m", "manywire.composition", "types", "absent:app", "--out=app.ts"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "no module 'absent'" in done.stderr
    assert (tmp_path / "app.ts").read_text() == "earlier"
