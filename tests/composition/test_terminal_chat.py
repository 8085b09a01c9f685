"""`manywire chat` on a real pseudo-terminal, and with pipes."""

import re
import signal

import anyio
import psutil
import pytest

from manywire.core import Data, TextDelta
from manywire.transports.client import connect
from support.chat_app import LONG_PATH, handler
from support.mock_openai import mock_openai, says
from support.puppets import texts
from support.servers import MANYWIRE, live
from support.terminal import HERE, PROMPT, piped, terminal

pytestmark = pytest.mark.anyio

# Colours, moves of the cursor, erasing, and the modes that a prompt sets.
OWN_SEQUENCES = re.compile(r"\x1b\[(?:[0-9;]*m|\d*[A-D]|[JK]|\?(?:1|7|12|25|2004)[hl])")
ALLOW, RESULT = r"Allow it.*\]\Z", r"Result .*:\Z"
ANSWER = r"Answer .*:\Z"
UP, ALT_ENTER = "\x1b[A", "\x1b\r"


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
        await term.expect("so far")
        term.press("\x03")
        await term.expect(r"\(Stopped\.\)")
        await term.say("pid")
        await term.expect(pid)
        await term.say("wipe")
        await term.expect(ALLOW)
        term.press("\x03")
        chat_id = (await term.expect(r"--chat (\w{20})"))[1]
        assert await term.process.wait() == 0
        assert not psutil.pid_exists(int(pid))

    async with terminal("chat_app:handler", "--chat", chat_id) as term:
        await term.expect(r"> hang\nso far\n\(Stopped\.\)")
        await term.say(" \uff39.", ALLOW)
        assert LONG_PATH.replace("\u200b", r"\u200b") in term.text.replace("\n", "")
        await term.expect("<- wipe .*wiped")
        await term.expect(PROMPT)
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
        await term.say("y", ALLOW)
        await term.expect("<- wipe")
        await term.say("fail")
        await term.expect("RuntimeError")
    assert "a\\x1b]0;title\\x07\\x1b[2J\\x9b31m\\x08\\u202ez" in term.text
    assert re.sub("[\r\n\b]", "", OWN_SEQUENCES.sub("", term.raw.decode())).isprintable()


async def test_prompts_commands_and_pastes(server):
    async with terminal(server.link) as term:
        await term.say("both")
        await term.say("too risky", ALLOW)
        await term.say('{"lat": 1}', RESULT)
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


async def test_an_answer_is_read_as_the_type_that_the_question_wants(server):
    async with terminal(server.link) as term:
        await term.say("order")
        for line in ("42", "two", "\uff12", "XL", "m", "Any size.", "no"):
            await term.say(line, ANSWER)
        await term.expect(re.escape("""<- order "'42' 2 'M' 'Any size.' False\""""))
        await term.say("order")
        await term.say("", ANSWER)
        await term.expect("no answer: They declined")
    assert "\nQuestion 2?\nReply with one of: S, M, Any size" in term.text
    assert term.text.count("That does not fit.") == 2


async def test_ctrl_c_clears_a_half_typed_message_and_leaves_at_an_empty_one(server):
    async with terminal(server.link, "--chat", "c") as term:
        await term.expect(PROMPT)
        term.press(f"never{ALT_ENTER}mind")
        await term.expect("(?= never\n  mind)")
        term.press(f"\x03one{ALT_ENTER}two\udce9\r")
        await term.expect("(?=\nThis is not utf-8 text)")
        term.press("\x7f\r")
        await term.expect(PROMPT)
        assert term.text.endswith("\n\n> one\n  two\nEasy.\necho one\ntwo\n\n>")
        term.press("\x03")
        assert await term.process.wait() == 0
    assert await texts(server, "c") == ["one\ntwo", "echo one\ntwo"]


@pytest.mark.parametrize("kind", ["xterm", "dumb"])
async def test_the_terminal_is_left_as_it_was_found(server, kind):
    async with terminal(server.link, TERM=kind) as term:
        await term.say("hang")
        await term.expect("so far")
        assert not term.echoes
        term.process.terminate()
        await term.expect("To reopen")
        await term.process.wait()
        assert term.echoes
    assert kind != "dumb" or b"\x1b" not in term.raw


async def test_a_paste_during_an_answer_waits_unseen_for_the_prompt(puppet):
    async with live(puppet) as server, terminal(f"{server.url}#token=ann") as term:
        await term.say("hold")
        await term.expect("re:")
        assert term.raw.rindex(b"\x1b[?2004h") > term.raw.rindex(b"\x1b[?2004l")
        term.press("\x1b[200~a\r\n\tb\x1b[201~\r")
        puppet.release("hold")
        await term.expect(PROMPT)
    assert "> hold\nre: hold\n\n> a\n" in term.text
    assert puppet.prompts[-1] == ["hold", "re: hold", "a\n\tb"]


async def test_logs_wait_for_the_end_of_an_answer_and_show_above_the_prompt(tmp_path):
    async with terminal("chat_app:handler", "--store", "memory") as term:
        await term.say(f"chatter {tmp_path}")
        await term.expect("one two three\nlog one\nlog two\nlog three(?=\n\n>)")
        term.press("half typed")
        await term.expect("(?=\n> half typed)")
        (tmp_path / "late").touch()
        await term.expect(r"\nlog late\n> half typed\Z")
    assert term.text.count("half typed") == 1


async def test_up_and_ctrl_r_find_the_messages_of_chats_that_still_exist(server):
    await server.ask("first", "locate")
    await server.ask("second", "one\ntwo")
    await server.ask("deleted", "a secret")
    await server.call("DELETE", "/deleted")
    async with terminal(server.link) as term:
        await term.expect(PROMPT)
        term.press(UP)
        await term.say("", " one\n  two")
        await term.expect("echo one\ntwo")
        await term.say("\x12loc\r")
        await term.expect(RESULT)


async def test_a_recalled_message_cannot_command_the_terminal(server):
    await server.ask("c", "title \x1b]0;owned\x07")
    async with terminal(server.link) as term:
        await term.expect(PROMPT)
        term.press(UP)
        await term.expect(r"title \^\[\]0;owned\^G")


async def test_an_unknown_command_is_not_sent_but_a_path_is(server):
    refused = ["/chat", "/Opne abc", "/new idea", "/open", "/tmp is full"]
    sent = ["/etc/hosts is empty", "/* a */", "// b", "/notes.txt", r"\/tmp is full"]
    status, out, err = await piped(server.link, input="\n".join(refused + sent).encode())
    assert out.splitlines() == ["echo " + line.removeprefix("\\") for line in sent]
    assert status == 1 and err.count("Error: ") == len(refused)


@pytest.mark.parametrize("typed", ["yes\r", "yes\ryes\rye"])
async def test_what_is_typed_ahead_answers_no_request(typed):
    is_typed = anyio.Event()

    async def slow(ctx):
        ctx.write_transient(Data("agent-state", "Waiting"))
        await is_typed.wait()
        await handler(ctx)

    async with live(slow) as server, terminal(f"{server.url}#token=ann") as term:
        await term.say("both")
        await term.expect(" both(?=\nWaiting)")
        term.press(typed)
        is_typed.set()
        await term.expect("typed ahead was dropped")
        await term.say("no\rtoo early", ALLOW)
        await term.say("Oslo", RESULT)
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
