"""Reads the JSON file in which desktop apps and editors list MCP servers."""

import difflib
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core.agents.tools import Toolset
from ...core.engine.log import logger
from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import JSONError, UsageError
from ..extras import MissingExtra
from .server import MCPServer
from .variables import Variables

_SECTIONS = ("mcpServers", "servers", "context_servers", "mcp")
_SPELLINGS = {
    "type": ("type", "transport", "transportType"),
    "command": ("command",),
    "args": ("args",),
    "env": ("env", "environment"),
    "envFile": ("envFile",),
    "cwd": ("cwd",),
    "url": ("url", "serverUrl", "httpUrl"),
    "headers": ("headers",),
    "safe": ("safe", "autoApprove", "alwaysAllow"),
    "trust": ("trust",),
    "include": ("includeTools", "tools", "enabledTools", "allowedTools", "allowTools"),
    "exclude": ("excludeTools", "disabledTools", "blockedTools", "disallowedTools", "deniedTools"),
    "disabled": ("disabled",),
    "enabled": ("enabled", "isActive"),
    "timeout": ("timeoutSeconds",),
    "connect_wait": ("connectWaitSeconds",),
}
_KEYS = {key.lower(): key for keys in _SPELLINGS.values() for key in keys}
_FIELDS = {key.lower(): field for field, keys in _SPELLINGS.items() for key in keys}
_FILTER = re.compile(r".*tool.*|(allow|deny|block|white|black|include|exclude)(e?d|list)?")
_IS_SSE = {
    "stdio": None,
    "local": None,
    "remote": None,
    "sse": True,
    "http": False,
    "streamablehttp": False,
}
_KINDS = {str: "text", list: "a list", dict: "an object", bool: "true or false"}

_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")


def load_mcp_config(path: str | os.PathLike[str]) -> list[Toolset]:
    """Return an `MCPServer` for each enabled server in the file. Nothing is started yet.

    An entry that cannot be used is left out, and its cause is logged. Raises `UsageError`, with the
    file, the server and the key at fault, if that leaves no server or the file cannot be read.
    """
    file = Path(path).expanduser()
    try:
        entries = _servers_in(_read(file))
    except (UsageError, JSONError) as error:
        raise UsageError(f"{file}: {error}") from None
    servers: list[Toolset] = []
    faults: dict[str, str] = {}
    for name, fields in entries.items():
        try:
            if (entry := _Entry(name, fields, file)).is_enabled():
                servers.append(entry.server())
        except MissingExtra:
            raise
        except (UsageError, JSONError) as error:
            faults[name] = f"{file}: {error}"
    if faults and not servers:
        raise UsageError("\n".join(faults.values()))
    for name, cause in faults.items():
        logger().error("MCP server is left out", server=name, cause=cause)
    return servers


def _read(file: Path) -> Json:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError("it is not UTF-8 text. Save it as UTF-8.") from None
    # Editors allow comments and trailing commas. Blanks take their place, so that an error's line
    # and column stay true. A JSON5 parser would drop the backslashes of "C:\Users" in silence.
    for extra in (_COMMENT, _LAST_COMMA):
        text = extra.sub(lambda found: found[1] or re.sub(r".", " ", found[0]), text)
    return codec.loads(text.rstrip() or "{}")


def _servers_in(config: Json) -> JsonObject:
    if config.__class__ is dict:
        entries: JsonObject = config
        if entries and all(_is_server(entry) for entry in entries.values()):
            return entries
        if sections := [key for key in _SECTIONS if entries.get(key)]:
            if len(sections) > 1 and "mcp" not in sections:
                raise UsageError(f"it has both {' and '.join(sections)}. Keep one.")
            servers = entries[sections[0]]
            if sections[0] == "mcp":
                return _servers_in(servers)
            if servers.__class__ is dict:
                return servers
    raise UsageError(
        'it lists no servers. Expected {"mcpServers": {"NAME": {"command": "...", "args": []}}}.'
    )


def _is_server(entry: Json) -> bool:
    if entry.__class__ is not dict:
        return False
    places = (*_SPELLINGS["command"], *_SPELLINGS["url"])
    return any(isinstance(entry.get(key), str | list) for key in places)


def _fold(word: str) -> str:
    return re.sub(r"[-_ ]", "", word.lower())


def _filters(entry: JsonObject) -> Iterator[str]:
    """Yield the paths of the keys, at any depth, that look as if they choose among tools."""
    for key, value in entry.items():
        if value and value.__class__ in (list, dict) and _FILTER.fullmatch(_fold(key)):
            yield key
        elif value.__class__ is dict:
            yield from (f"{key}.{path}" for path in _filters(value))


class _Entry:
    """One server's object, whichever app's spelling it uses."""

    def __init__(self, name: str, entry: Json, file: Path) -> None:
        self._name = name
        self._variables = Variables(file)
        self._keys: dict[str, str] = {}
        self._values: JsonObject = {}
        self._unread: JsonObject = {}
        if entry.__class__ is not dict:
            raise self._fault("expected an object with a command or a url.")
        for key, value in entry.items():
            if (field := _FIELDS.get(_fold(key))) is None:
                # Apps keep settings of their own here, so only what looks like a slip is refused.
                if meant := difflib.get_close_matches(_fold(key), _KEYS, 1, 0.8):
                    raise self._fault(f"there is no key {key!r}. Did you mean {_KEYS[meant[0]]!r}?")
                self._unread[key] = value
            elif value not in (None, "") and (value or field not in self._values):
                if self._values.get(field) and self._values[field] != value:
                    raise self._fault(f"{self._keys[field]} and {key} disagree. Keep one.")
                self._keys[field], self._values[field] = key, value

    def is_enabled(self) -> bool:
        return self._get("enabled", bool, True) and not self._get("disabled", bool, False)

    def server(self) -> MCPServer:
        if "envFile" in self._values:
            raise self._fault('envFile is not read. List each variable in env, as "${NAME}".')
        if path := next(_filters(self._unread), None):
            raise self._fault(
                f"{path} is not read, so tools that it leaves out would be offered. "
                "Remove it, and list tool names in includeTools or excludeTools."
            )
        env = self._table("env")
        command, *args = self._command_line(env) or [None]
        waits = {
            key: self._seconds(key) for key in ("timeout", "connect_wait") if key in self._keys
        }
        return MCPServer(
            self._name,
            command=command,
            args=[arg or "" for arg in args],
            env=env,
            cwd=self._expand("cwd", self._get("cwd", str, "")),
            url=self._expand("url", self._get("url", str, "")).strip(),
            headers=self._table("headers"),
            sse=self._is_sse(),
            safe=["*"] if self._get("trust", bool, False) else self._names("safe", []),
            include=self._names("include", ["*"]),
            exclude=self._names("exclude", []),
            **waits,
        )

    def _command_line(self, env: dict[str, str]) -> list[str]:
        args = [self._text("args", arg) for arg in self._get("args", list, [])]
        if self._values.get("command").__class__ is list:
            words = self._names("command", [])
        elif not (line := self._get("command", str, "").strip()):
            return []
        elif args or shutil.which(self._expand("command", line, env)):
            words = [line]
        else:
            try:
                words = [word.strip('"') for word in shlex.split(line, posix=os.name != "nt")]
            except ValueError:
                raise self._fault("command has a quote that is not closed.") from None
        return [
            *(self._expand("command", word, env) for word in words),
            *(self._expand("args", arg, env) for arg in args),
        ]

    def _is_sse(self) -> bool | None:
        if _fold(self._keys.get("url", "")) == "httpurl":
            return False
        given = self._get("type", str, "remote")
        if (kind := _fold(given)) not in _IS_SSE:
            raise self._fault(f"{self._keys['type']} is stdio, http or sse, not {given!r}.")
        return _IS_SSE[kind]

    def _table(self, field: str) -> dict[str, str]:
        return {
            key: self._expand(field, self._text(field, value))
            for key, value in self._get(field, dict, {}).items()
            if value is not None
        }

    def _names(self, field: str, default: list[str]) -> list[str]:
        return [self._text(field, name).strip() for name in self._get(field, list, default)]

    def _seconds(self, field: str) -> float:
        if (seconds := self._values[field]).__class__ not in (int, float) or seconds <= 0:
            raise self._fault(f"{self._keys[field]} must be a number above zero, with no quotes.")
        return seconds

    def _text(self, field: str, value: Json) -> str:
        if value.__class__ not in (str, int, float, bool):
            raise self._fault(f"each item of {self._keys[field]} must be text.")
        return value if isinstance(value, str) else codec.dumps(value).decode()

    def _expand(self, field: str, text: str, own: dict[str, str] | None = None) -> str:
        try:
            if field in ("env", "headers"):
                return self._variables.in_setting(text)
            return self._variables.in_path(text, own or {})
        except UsageError as error:
            raise self._fault(f"{self._keys[field]} {error}") from None

    def _get(self, field: str, kind: type[Any], default: Json) -> Json:
        if (value := self._values.get(field, default)).__class__ is not kind:
            raise self._fault(f"{self._keys[field]} must be {_KINDS[kind]}.")
        return value

    def _fault(self, text: str) -> UsageError:
        return UsageError(f"MCP server {self._name!r}: {text}")
