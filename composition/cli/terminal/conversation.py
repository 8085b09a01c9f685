"""The chat's loop: it reads a message or a command, and answers the calls that wait."""

import re
import time

from ....core.protocol.chunks import Error
from ....core.protocol.content import File
from ....core.protocol.errors import (
    BadRequest,
    NotFound,
    Refusal,
    Unauthenticated,
)
from ....core.protocol.messages import Message, new_id
from ....core.protocol.reducer import Reducer
from ....core.runs.replies import retell
from ....transports.client import Client
from .asking import Asker
from .inputs import Leave, Lines
from .link import GaveUp, Link
from .saving import find_file, write_new
from .screen import BOLD, RED, Screen, spell_out
from .transcript import Transcript
from .turn import Turn

_HELP = """\
Enter sends, and Alt-Enter adds a line. Up and Ctrl-R find earlier messages.
Ctrl-C stops an answer or clears the line. Ctrl-D leaves.
/chats lists chats, /open ID reopens one, /new starts one.
/save downloads the latest file, and /save NAME another."""

# A slash and one word, so not /etc/hosts or /* this */. A backslash before it makes it text.
_COMMAND = re.compile(r"\s*(?P<escape>\\?)(?P<name>/[\w?-]+|/$)(?:\s+(?P<rest>.*))?", re.DOTALL)


class Conversation:
    """One user's chats, from the first prompt until they leave."""

    def __init__(self, screen: Screen, lines: Lines, link: Link, *, is_script: bool) -> None:
        self._screen = screen
        self._lines = lines
        self._link = link
        self._is_script = is_script
        self._asker = Asker(screen, lines, is_script=is_script)
        self._id = new_id()
        self._last_shown: str | None = None
        """The id of the message that the next one follows, whatever another tab did since."""
        self._is_used = self._has_failed = False

    def run(self, chat_id: str | None) -> bool:
        """Take lines until the user leaves or input ends. Return whether anything failed."""
        if not self._is_script:
            self._screen.note(_HELP)
        try:
            if chat_id:
                self._open(chat_id.strip())
            while True:
                self._try(self._lines.message().rstrip())
        except EOFError:
            pass
        except Leave:
            if self._is_script:
                raise
        finally:
            self._screen.status("")
            if self._is_used:
                self._screen.note(spell_out(f"To reopen this chat, add --chat {self._id}"))
        return self._has_failed

    def _try(self, line: str) -> None:
        try:
            self._take(line)
        except Unauthenticated:
            raise
        except Refusal as refusal:
            self._has_failed = True
            self._screen.note(f"Error: {refusal}", RED)
        except GaveUp as error:
            if self._is_script:
                # Its later lines may build on this one.
                raise Leave if self._lines.interrupts else error from None
            self._screen.note(f"Error: {error}", RED)
            self._screen.note(spell_out(f"/open {self._id} shows what the server has."))

    def _take(self, line: str) -> None:
        command = _COMMAND.fullmatch(line)
        if command and not command["escape"]:
            self._run(command["name"], command["rest"])
        elif line:
            self._is_used = True
            message = Message.user(line.replace("\\", "", 1) if command else line)
            self._settle(self._outcome(self._turn().send(message, self._last_shown)))

    def _run(self, name: str, argument: str | None) -> None:
        match name.lower(), argument:
            case "/chats", None:
                self._list()
            case "/open", str(chat_id):
                self._open(chat_id)
            case "/save", _:
                self._save(argument)
            case "/new", None:
                self._switch_to(new_id(), [])
                self._screen.note("This is a new chat.")
            case "/quit" | "/exit", None:
                raise EOFError
            case "/help" | "/?" | "/", None:
                self._screen.note(_HELP)
            case "/open", None:
                raise BadRequest("/open needs a chat's id. /chats lists them.")
            case _:
                raise BadRequest(
                    "That is not a command, and it was not sent. /help lists the commands.\n"
                    f"To send it as a message, start it with \\{name}"
                )

    def _list(self) -> None:
        chats, more = self._link.call(Client.list_chats)
        for chat in reversed(chats):
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(chat.updated_at / 1000))
            self._screen.text(spell_out(f"{chat.id}  {when}  {chat.title}") + "\n")
        if more or not chats:
            self._screen.note(f"These are the latest {len(chats)}." if more else "No chats yet.")

    def _save(self, name: str | None = None) -> None:
        file = find_file(self._link.call(lambda client: client.history(self._id)), name)
        if file is None:
            raise NotFound("This chat has no such file.")
        try:
            path = write_new(file, self._link.call(lambda client: client.download(file)))
        except OSError as error:
            raise Refusal(f"The file could not be written: {error.strerror}.") from None
        self._screen.note(f"Saved as {path}")

    def _open(self, chat_id: str) -> None:
        history = self._link.call(lambda client: client.history(chat_id))
        self._switch_to(chat_id, history)
        if not history:
            self._screen.note(spell_out(f"There is no chat {chat_id} yet. This starts it."))
            return
        # A script's output is the new answers alone.
        for message in () if self._is_script else history:
            self._retell(message)
        # Posts may follow the answer that still waits.
        last = next((m for m in reversed(history) if m.role == "assistant"), history[-1])
        turn = self._turn().resume(known={message.id for message in history})
        self._settle(self._outcome(turn) if turn.ending else last)

    def _switch_to(self, chat_id: str, history: list[Message]) -> None:
        self._id, self._is_used = chat_id, bool(history)
        self._last_shown = history[-1].id if history else None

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

    def _turn(self) -> Turn:
        return Turn(self._screen, self._lines, self._link, self._id)

    def _outcome(self, turn: Turn) -> Message | None:
        """Return the answer that has ended, unless the user stopped it."""
        self._last_shown = turn.message.id or self._last_shown
        self._has_failed |= isinstance(turn.ending, Error)
        return None if self._lines.interrupts else turn.message

    def _settle(self, message: Message | None) -> None:
        """Answer a message's waiting calls, until it has none."""
        while message and (calls := [call for call in message.tool_calls if call.is_waiting]):
            try:
                replies = [self._asker.reply_to(call) for call in calls]
            except EOFError:
                self._has_failed = True
                self._screen.note("The answer still waits for you.")
                raise
            message = self._outcome(self._turn().reply(message, replies))
