"""`manywire chat`: a terminal chat on the Python client.

The client runs on an event loop in another thread. That leaves the main thread for `input` and
Ctrl-C, which work there on every system, and a blocked terminal does not stall the connection.
"""

import concurrent.futures
import re
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from ....core.protocol import codec
from ....core.protocol.chunks import Error, Start
from ....core.protocol.content import File
from ....core.protocol.errors import JSONError, ManywireError, NotFound, Refusal, Unauthenticated
from ....core.protocol.messages import Message, ToolPart, new_id
from ....core.protocol.reducer import Reducer
from ....core.runs.replies import retell
from ....transports import client as frames
from ....transports.client import Answer, Client
from ....transports.client.replies import Reply
from ....transports.client.websocket import link_field
from ..loading import AppOptions
from .saving import find_file, write_new
from .screen import BOLD, RED, Screen, spell_out
from .transcript import Transcript, show_request

T = TypeVar("T")

_HELP = """\
Ctrl-C stops an answer. At the prompt, Ctrl-C or Ctrl-D leaves.
/chats lists chats, /open ID reopens one, /new starts one.
/save downloads the latest file, and /save NAME another."""
_NO_RESULT = "The user's terminal cannot run this tool."
_POLL = 0.05
_START_TIMEOUT = 120
_INTERRUPTED = 130


class _Leave(Exception):
    """Ctrl-C, where it ends the program."""


def as_url(target: str | None) -> str | None:
    """Return the URL that the argument is, or `None` if it names a module."""
    target = (target or "").strip()
    if "://" in target:
        return target
    return f"http://{target}" if re.match(r"[\w.:\[\]-]+:\d+($|[/#])", target) else None


def run_chat(options: AppOptions, token: str | None, chat_id: str | None) -> int:
    """Chat until the user leaves or input ends, and return the exit status."""
    screen = Screen()
    url = as_url(options.app)
    chat_id = chat_id or link_field(url or "", "chat")
    opening = frames.connect(url, token=token) if url else _sidecar(options, screen)
    screen.status("Connecting" if url else "Starting")
    try:
        with (
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(opening) as client,
        ):
            return _Chat(screen, portal, client).run(chat_id)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except frames.SidecarExited as error:
        problem = error.summary  # Its log is on the screen already.
    except Unauthenticated as error:
        problem = f"{error} Use the link that the server printed, or --token."
    except ManywireError as error:
        problem = str(error)
    finally:
        screen.status("")
        screen.end_line()
    screen.note(f"Error: {problem}", RED)
    return 1


def _sidecar(options: AppOptions, screen: Screen) -> AbstractAsyncContextManager[Client]:
    command = [sys.executable, "-P", "-m", "manywire.composition", "sidecar"]
    command += [f"--limit={limit}" for limit in options.limit]
    command += [f"--context-window={options.context_window}"] if options.context_window else []
    command += ["--", options.app] if options.app else []
    # Other users can read a command line, and a store's URL may hold a password.
    settings = {"STORE": options.store, "MODEL": options.model, "MCP_CONFIG": options.mcp_config}
    settings["FILES"] = options.files
    env = {f"MANYWIRE_{name}": value for name, value in settings.items() if value}
    return frames.spawn(
        command,
        env=env | {"PYTHONIOENCODING": "utf-8"},
        on_log=lambda text: screen.aside("log", text),
        timeout=_START_TIMEOUT,
    )


class _Chat:
    def __init__(self, screen: Screen, portal: BlockingPortal, client: Client) -> None:
        self._screen = screen
        self._portal = portal
        self._client = client
        self._id = new_id()
        self._is_used = self._has_failed = False
        self._presses = 0

    def run(self, chat_id: str | None) -> int:
        """Take lines until the user leaves. In a script, the status says if an answer failed."""
        is_script = not self._screen.is_interactive
        signal.signal(signal.SIGINT, self._count_press)
        self._screen.status("")
        if not is_script:
            self._screen.note(_HELP)
        try:
            if chat_id:
                self._open(chat_id.strip())
            while not (is_script and self._presses):
                self._take(self._ask("\n> ").rstrip())
            return _INTERRUPTED
        except EOFError:
            return int(is_script and self._has_failed)
        except _Leave:
            return _INTERRUPTED if is_script else 0
        finally:
            self._screen.status("")
            if self._is_used:
                self._screen.note(spell_out(f"To reopen this chat, add --chat {self._id}"))

    def _take(self, line: str) -> None:
        try:
            match line.split(maxsplit=1):
                case []:
                    pass
                case ["/chats"]:
                    self._list()
                case ["/open", chat_id]:
                    self._open(chat_id)
                case ["/save", *name]:
                    self._save(*name)
                case ["/new"]:
                    self._id, self._is_used = new_id(), False
                    self._screen.note("This is a new chat.")
                case ["/quit" | "/exit"]:
                    raise EOFError
                case [word] if re.fullmatch(r"/[a-z?]+", word):
                    self._screen.note(_HELP)
                case _:
                    self._is_used = True
                    self._settle(self._follow(self._client.send(self._id, line)))
        except Refusal as refusal:
            self._has_failed = True
            self._screen.note(f"Error: {refusal}", RED)

    def _list(self) -> None:
        chats, more = self._wait(self._client.list_chats)
        for chat in reversed(chats):
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(chat.updated_at / 1000))
            self._screen.text(spell_out(f"{chat.id}  {when}  {chat.title}") + "\n")
        if more or not chats:
            self._screen.note(f"These are the latest {len(chats)}." if more else "No chats yet.")

    def _save(self, name: str | None = None) -> None:
        file = find_file(self._wait(lambda: self._client.history(self._id)), name)
        if file is None:
            raise NotFound("This chat has no such file.")
        try:
            path = write_new(file, self._wait(lambda: self._client.download(file)))
        except OSError as error:
            raise Refusal(f"The file could not be written: {error.strerror}.") from None
        self._screen.note(f"Saved as {path}")

    def _open(self, chat_id: str) -> None:
        history = self._wait(lambda: self._client.history(chat_id))
        self._id, self._is_used = chat_id, bool(history)
        if not history:
            self._screen.note(spell_out(f"There is no chat {chat_id} yet. This starts it."))
            return
        # A script's output is the new answers alone.
        for message in history if self._screen.is_interactive else ():
            self._retell(message)
        # Posts may follow the answer that still waits.
        last = next((m for m in reversed(history) if m.role == "assistant"), history[-1])
        self._settle(self._follow(self._client.resume(chat_id), known=last.id) or last)

    def _retell(self, message: Message) -> None:
        if message.role == "user":
            files = [
                f"[{p.filename or p.media_type}]" for p in message.parts if isinstance(p, File)
            ]
            self._screen.note(" ".join(["\n>", message.text, *files]), BOLD)
            return
        transcript = Transcript(self._screen, Reducer(message).call)
        for chunk in retell(message):
            transcript.show(chunk)

    def _follow(
        self, request: AbstractAsyncContextManager[Answer | None], known: str = ""
    ) -> Message | None:
        """Show an answer, unless it is the `known` one. Ctrl-C stops it, and a second leaves."""
        with self._portal.wrap_async_context_manager(request) as answer:
            if answer is None:
                return None
            transcript, is_stopping = Transcript(self._screen, answer.call), False

            def on_press() -> None:
                nonlocal is_stopping
                if self._presses > 1:
                    raise _Leave
                if not is_stopping:
                    is_stopping = True
                    self._portal.start_task_soon(self._stop)

            while chunk := self._wait(lambda: anext(answer, None), on_press):
                if isinstance(chunk, Start) and chunk.message_id == known:
                    return None
                transcript.show(chunk)
        self._has_failed |= isinstance(answer.ending, Error)
        return None if self._presses else answer.message

    async def _stop(self) -> None:
        try:
            await self._client.stop(self._id)
        except Refusal as refusal:
            self._screen.note(f"Error: {refusal} Ctrl-C again leaves.", RED)

    def _settle(self, message: Message | None) -> None:
        """Answer a message's waiting calls, until it has none."""
        while message and (calls := [call for call in message.tool_calls if call.is_waiting]):
            try:
                replies = [self._reply_to(call) for call in calls]
            except EOFError:
                self._has_failed = True
                self._screen.note("The answer still waits for you.")
                raise
            message = self._follow(self._client.reply(self._id, message, replies))

    def _reply_to(self, call: ToolPart) -> Reply:
        if call.state == "approval-requested":
            show_request(self._screen, call, "needs your approval")
            line = self._ask("Allow it? [y/N, or say why not] ", fresh=True).strip()
            if line.lower() in ("y", "yes"):
                return frames.approve(call)
            return frames.deny(call, None if line.lower() in ("", "n", "no") else line)
        if self._screen.is_interactive:
            show_request(self._screen, call, "wants a result from you")
            if line := self._ask("Result (JSON or text; Enter to decline): ", fresh=True).strip():
                with suppress(JSONError):
                    return frames.tool_result(call, codec.loads(line))
                return frames.tool_result(call, line)
        return frames.tool_error(call, _NO_RESULT)

    def _ask(self, prompt: str, *, fresh: bool = False) -> str:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            return self._screen.ask(prompt, fresh=fresh)
        except KeyboardInterrupt:
            raise _Leave from None
        finally:
            self._presses = 0
            signal.signal(signal.SIGINT, self._count_press)

    def _count_press(self, *_: object) -> None:
        self._presses += 1

    def _wait(
        self, work: Callable[[], Awaitable[T]], on_press: Callable[[], None] | None = None
    ) -> T:
        """Run on the event loop. It polls, since Ctrl-C does not end a wait on Windows."""
        future = self._portal.start_task_soon(work)
        try:
            while True:
                if self._presses:
                    if on_press is None:
                        raise _Leave
                    on_press()
                if concurrent.futures.wait([future], _POLL).done:
                    return future.result()
        finally:
            future.cancel()
