"""`manywire chat` on a real pseudo-terminal, and with pipes."""

import os
import pty
import re
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import psutil
import pytest

from manywire.core import Data, TextDelta
from manywire.transports.client import connect
from support.chat_app import LONG_PATH, handler
from support.mock_openai import mock_openai, says
from support.servers import MANYWIRE, live

pytestmark = pytest.mark.anyio

HERE = Path(__file__).parents[1] / "support"
OWN_SEQUENCES = re.compile(r"\x1b\[(?:[0-3][0-9;]*m|K|\?7[hl]|\?2004[hl]|\?1034h)")
# The child takes the terminal as its own, so that the kernel turns Ctrl-C into a signal.
LOGIN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor, self.process = descriptor, process
        self.raw, self._position = b"", 0

    @property
    def text(self):
        return OWN_SEQUENCES.sub("", self.raw.decode(errors="replace")).replace("\r", "")

    def press(self, keys):
        os.write(self.descriptor, keys.encode())

    async def expect(self, pattern):
        with anyio.move_on_after(30):
            while not (found := re.compile(pattern).search(self.text, self._position)):
                await anyio.wait_readable(self.descriptor)
                self.raw += os.read(self.descriptor, 65536)
            self._position = found.end()
            return found
        raise AssertionError(f"{pattern!r} is not in {self.text[self._position :]!r}")

    async def say(self, line, prompt="\n> $"):
        await self.expect(prompt)
        self.press(line + "\r")

    async def interrupt_prompt(self):
        # Python's readline loop notices a signal only while it waits for a key.
        while psutil.Process(self.process.pid).status() != psutil.STATUS_SLEEPING:
            await anyio.sleep(0.01)
        self.press("\x03")


@asynccontextmanager
async def terminal(*arguments):
    ours, theirs = pty.openpty()
    process = await anyio.open_process(
        [sys.executable, "-Sc", LOGIN, MANYWIRE, "chat", *arguments],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=HERE,
        env=os.environ | {"TERM": "xterm", "LC_ALL": "C.UTF-8"},
    )
    try:
        yield Terminal(ours, process)
    finally:
        if process.returncode is None:
            process.kill()
        await process.aclose()
        os.close(ours)
        os.close(theirs)


async def piped(*arguments, input=b"", **env):
    # `run_process` lets a child inherit standard input when there is nothing to send.
    command, env = [MANYWIRE, "chat", *map(str, arguments)], os.environ | env
    done = await anyio.run_process(command, input=input or b"\n", cwd=HERE, env=env, check=False)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.fixture
async def server():
    async with live(handler) as server:
        server.link = f"{server.url}/#token=ann"
        yield server


async def test_ctrl_c_stops_the_answer_and_spares_the_sidecar_and_the_chat():
    async with terminal("chat_app:handler") as term:
        await term.say("pid")
        pid = (await term.expect(r"(\d+)\n"))[1]
        await term.say("hang")
        await term.expect("(?s)Pondering.*so far")
        term.press("\x03")
        await term.expect(r"\(Stopped\.\)")
        await term.say("pid")
        await term.expect(pid)
        await term.say("wipe")
        await term.expect("Allow it.* $")
        await term.interrupt_prompt()
        chat_id = (await term.expect(r"--chat (\w+)\n"))[1]
        assert await term.process.wait() == 0
        assert not psutil.pid_exists(int(pid))

    async with terminal("chat_app:handler", "--chat", chat_id) as term:
        await term.expect(r"> hang\nso far\n\(Stopped\.\)")
        await term.expect(re.escape(LONG_PATH.replace("\u200b", r"\u200b")))
        await term.say(" Y", "Allow it.* $")
        await term.expect("<- wipe .*wiped")
        await term.expect("\n> $")
        term.press("\x04")
        assert await term.process.wait() == 0


async def test_a_set_window_reaches_the_model_and_its_notice_is_shown():
    options = "--model", "openai:m", "--context-window", 2000, "--store", "memory"
    async with mock_openai(says("Fine.")) as mock:
        _, out, err = await piped(*options, input=b"word " * 9000 + b"\n", OPENAI_BASE_URL=mock.url)
    assert out == "Fine.\n" and "(The middle of a long message was left out" in err
    assert len(mock.bodies[0]["messages"][-1]["content"]) < 8000


async def test_no_control_sequence_from_the_app_reaches_the_terminal():
    async with terminal("chat_app:handler", "--store", "memory") as term:
        await term.say("controls")
        await term.say("y", "Allow it.* $")
        await term.expect("<- wipe")
        await term.say("fail")
        await term.expect("\n> $")
    assert "a\\x1b]0;title\\x07\\x1b[2J\\x9b31m\\x08\\u202ez" in term.text
    assert all(character.isprintable() for character in term.text.replace("\n", ""))
    assert "RuntimeError" in term.text, "the sidecar's log is shown"


async def test_prompts_commands_and_pastes(server):
    async with terminal(server.link) as term:
        await term.say("both")
        await term.say("too risky", "Allow it.* $")
        await term.say('{"lat": 1}', "Result .*: $")
        await term.expect(re.escape("wipe: denied (too risky); locate: {'lat': 1}"))
        await term.say("/new")
        await term.say("\x1b[200~one\ntwo\x1b[201~")
        await term.expect("Easy.\n(?s:.*)echo one\ntwo")
        await term.say("/chats")
        chat_id = (await term.expect(r"(\w{20})  .*  both\n"))[1]
        await term.say(f"/open {chat_id}")
        await term.expect("> both\n")
        await term.say("/quit")
        assert await term.process.wait() == 0
    assert term.text.count("wipe: denied") == 2, "an answer that has just ended is retold once"


@pytest.mark.parametrize("typed", ["yes\r", "yes\ryes\rye"])
async def test_what_is_typed_ahead_answers_no_request(typed):
    is_typed = anyio.Event()

    async def slow(ctx):
        ctx.write_transient(Data("agent-state", "Waiting"))
        await is_typed.wait()
        await handler(ctx)

    async with live(slow) as server, terminal(f"{server.url}#token=ann") as term:
        await term.say("both")
        await term.expect("Waiting")
        term.press(typed)
        await term.expect(typed.replace("\r", "\n"))
        is_typed.set()
        await term.expect("typed ahead was dropped")
        await term.say("no\rtoo early", "Allow it.* $")
        await term.say("Oslo", "Result .*: $")
        await term.expect(re.escape("wipe: denied (None); locate: 'Oslo'"))


async def test_a_live_answer_is_taken_up_and_a_second_ctrl_c_leaves():
    def never_stop(user, action, chat):
        return action != "stop"

    async with (
        live(handler, authorize=never_stop) as server,
        connect(server.url, token="ann") as client,
        client.send("c", "hang") as answer,
    ):
        while not isinstance(await anext(answer), TextDelta):
            pass
        async with terminal(server.url, "--token", "ann", "--chat", "c") as term:
            await term.expect("> hang\nso far")
            term.press("\x03")
            await term.expect("You may not stop this chat. Ctrl-C again leaves.")
            term.press("\x03")
            assert await term.process.wait() == 0


async def test_a_pipe_gets_the_text_alone_in_utf_8(server):
    lines = "\ufeffgrüß\r\n\r\nduet\r\nwipe\r\nno\r\nlocate".encode()
    address = server.api.removeprefix("http://")
    status, out, err = await piped(address, input=lines, MANYWIRE_TOKEN="ann", LC_ALL="C")
    assert out.splitlines() == [
        "echo grüß",
        "one 😀 two",
        "three four",
        "wipe: denied (None)",
        "locate: The user's terminal cannot run this tool.",
    ]
    assert status == 0
    assert "Easy.\n" in err and "[mark] 1\n" in err and "\x1b" not in err


@pytest.mark.parametrize(
    ("lines", "text"),
    [
        (b"fail\nhi\n", "Error: "),
        (b"wipe\n", "still waits"),
        ("hi".encode("utf-16"), "not utf-8"),
    ],
)
async def test_a_script_learns_of_a_failure_from_the_status(server, lines, text):
    status, _, err = await piped(server.link, input=lines)
    assert status == 1 and text in err and "Traceback" not in err


async def test_ctrl_c_ends_a_script_and_its_answer(server):
    async with await anyio.open_process([MANYWIRE, "chat", server.link, "--chat", "c"]) as process:
        await process.stdin.send(b"hang\nnever sent\n")
        await process.stdout.receive()
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 130
    [_, answer] = await server.history("c")
    assert answer["metadata"]["outcome"] == "stopped"


async def test_options_reach_the_sidecar_and_its_crash_is_told(tmp_path):
    options = ("--store", tmp_path / "my chats.db", "--model", "a:b", "--limit", "runs = 7")
    status, out, err = await piped("chat_app:handler", *options, input=b"settings\ncrash\n")
    assert (status, out) == (1, "a:b 7\n")
    assert (tmp_path / "my chats.db").exists()
    assert err.count("last words") == 1
    assert err.endswith("Error: The sidecar exited with status 3.\n")


async def test_a_missing_token_is_explained(server):
    status, _, err = await piped(server.url)
    assert status == 1 and "Use the link that the server printed, or --token." in err


@pytest.mark.parametrize(
    ("fragment", "flags", "chat_id"),
    [
        ("token=ann&chat=c", (), "c"),
        ("chat=my%20old+chat", ("--token", "ann"), "my old chat"),
        ("token=ann&chat=c", ("--chat", "d"), "d"),
    ],
)
async def test_a_link_opens_its_chat_unless_another_is_named(server, fragment, flags, chat_id):
    status, out, _ = await piped(f"{server.url}/#{fragment}", *flags, input=b"hi\n")
    assert (status, out) == (0, "echo hi\n")
    assert [chat["id"] for chat in (await server.json("GET"))["chats"]] == [chat_id]


async def test_save_downloads_a_file_and_replaces_none(tmp_path):
    (tmp_path / "_art.txt").write_text("mine")
    done = await anyio.run_process(
        [MANYWIRE, "chat", f"{HERE}/chat_app.py:handler", "--store", "memory"],
        input=b"draw ../art.txt\n/save\n/save other.txt\n",
        cwd=tmp_path,
        check=False,
    )
    assert b"[file] ../art.txt (/save downloads it)" in done.stdout + done.stderr
    assert b"no such file" in done.stderr
    saved = {path.name: path.read_text() for path in tmp_path.glob("*.txt")}
    assert saved == {"_art.txt": "mine", "_art-2.txt": "a drawing"}
