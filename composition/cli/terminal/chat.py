"""`manywire chat`: starts the app or connects to the server, and runs the chat."""

import re
import sys
from contextlib import AbstractAsyncContextManager, AbstractContextManager, closing, nullcontext
from functools import partial

from anyio.from_thread import start_blocking_portal

from ....core.protocol.errors import ManywireError, Unauthenticated
from ....transports import client as frames
from ....transports.client import Client
from ....transports.client.websocket import link_field
from ..loading import AppOptions
from .conversation import Conversation
from .history import recent_messages
from .inputs import Leave, Lines, piped_lines
from .link import Link
from .screen import RED, Screen

_START_TIMEOUT = 120
_INTERRUPTED = 130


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
    opener = partial(frames.connect, url, token=token) if url else lambda: _sidecar(options, screen)
    is_script = not sys.stdin.isatty()
    screen.status("Connecting" if url else "Starting")
    try:
        with (
            nullcontext(piped_lines()) if is_script else _keyboard(screen) as lines,
            start_blocking_portal() as portal,
            closing(Link(opener, portal, screen, lines)) as link,
        ):
            client = link.connect()
            if not is_script:
                lines.add_to_history(link.wait(lambda: recent_messages(client)))
            screen.status("")
            has_failed = Conversation(screen, lines, link, is_script=is_script).run(chat_id)
            return int(is_script and has_failed)
    except (Leave, KeyboardInterrupt):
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


def _keyboard(screen: Screen) -> AbstractContextManager[Lines]:
    from .keyboard import open_keyboard  # A script does without prompt-toolkit's import.

    return open_keyboard(screen)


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
        on_log=screen.log,
        timeout=_START_TIMEOUT,
    )
