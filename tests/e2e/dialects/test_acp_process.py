"""`manywire acp` as an editor's child process."""

import os
import re
import sys

import acp
import anyio
import psutil
import pytest

from support import mcp_server
from support.acp import Failure, acp_command
from support.files import until
from support.mock_openai import call, calls, mock_openai, says
from support.servers import MANYWIRE, ROOT, command

pytestmark = pytest.mark.anyio
APP = "tests/support/moody_app.py:handler"
PATIENCE = 3 + 2
"""The promised seconds, and some for a busy machine."""


class Approver:
    """An editor for the protocol's Python client."""

    text = ""

    async def session_update(self, update, **_):
        if update.session_update == "agent_message_chunk":
            self.text += update.content.text

    async def request_permission(self, **_):
        outcome = acp.schema.AllowedOutcome(outcome="selected", option_id="allow_once")
        return acp.schema.RequestPermissionResponse(outcome=outcome)


async def test_the_manuals_agent_works_in_the_python_clients_project(tmp_path, db):
    manual = (ROOT / "docs/acp.md").read_text(encoding="utf-8")
    (app := tmp_path / "app.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    (project := tmp_path / "project").mkdir()
    adding = calls(call("add_todo", '{"text": "Test"}', id="c", index=0))
    editor, prompt = Approver(), [acp.schema.TextContentBlock(type="text", text="Remind me")]
    async with mock_openai(adding, says("Noted.")) as model:
        line = (str(MANYWIRE), "acp", f"{app}:agent", "--store", str(db))
        env = {**os.environ, "OPENAI_BASE_URL": model.url}
        async with acp.spawn_agent_process(editor, *line, env=env) as (agent, _):
            await agent.initialize(protocol_version=1)
            session = await agent.new_session(cwd=str(project))
            response = await agent.prompt(session_id=session.session_id, prompt=prompt)
    assert (response.stop_reason, editor.text) == ("end_turn", "Noted.")
    assert (project / "TODO.md").read_text() == "- Test\n"


async def test_only_the_protocol_is_on_standard_output():
    async with acp_command(APP, "--store", "memory") as editor:
        assert editor.agent["protocolVersion"] == 1
        assert await editor.prompt(await editor.new(), "noise") == "end_turn"
        editor.process.stdin.close()
        assert (await editor.process.stdout.read(), await editor.process.wait()) == (b"", 0)
        for noise in ("at import", "by a tool", "descriptor 1", "by a child"):
            assert noise in editor.process.log()


async def test_closing_stdin_saves_the_run_and_ends_the_process_and_its_servers(db):
    kit = {"name": "kit", "command": sys.executable, "args": [mcp_server.__file__], "env": []}
    async with acp_command(APP, "--store", db) as editor:
        prompt = editor.start_prompt(session := await editor.new(servers=[kit]), "stuck tool")
        await editor.until(lambda: editor.calls)
        (child,) = psutil.Process(editor.process.pid).children()
        editor.process.stdin.close()
        with anyio.fail_after(PATIENCE):
            with pytest.raises(Failure, match="interrupted"):
                await editor.result(prompt)
            assert await editor.process.wait() == 0
        await until(lambda: not child.is_running() or child.status() == "zombie")
    async with acp_command(APP, "--store", db) as editor:
        await editor.load(session)
    assert editor.text.startswith("re: ") and "interrupted" in editor.text


async def test_a_durable_answer_goes_on_after_a_crash(db):
    async with acp_command("--store", db) as editor:
        editor.start_prompt(session := await editor.new(), "Show me some Markdown")
        await editor.until(lambda: "scripted" in editor.text)
        editor.process.kill()
    async with acp_command("--store", db) as editor:
        await editor.load(session)
        await editor.until(lambda: editor.text.endswith("as it arrives."))
    assert editor.text.count("One handler") == 1


async def test_a_missing_extra_says_how_to_install_it():
    program = "import sys; sys.modules['acp'] = None; import manywire.composition.cli.main as m"
    async with command(sys.executable, "-c", f"{program}; m.main()", "acp") as process:
        assert await process.wait() == 1
        assert 'pip install "manywire[acp]"' in process.log()
