"""The methods that a client calls. A session is a chat of the local user."""

import importlib.metadata
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from acp import PROTOCOL_VERSION, WIRE_VALIDATION_CONTEXT, RequestError, schema
from anyio.abc import TaskGroup
from pydantic import BaseModel, ValidationError

from ....core.delivery.outbox import Outbox
from ....core.engine.turn import LOCAL_USER
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import (
    BadRequest,
    Conflict,
    NotFound,
    TooLarge,
    TooMany,
    UsageError,
    explain_invalid,
)
from ....core.protocol.messages import new_id
from ....core.runs.orchestrator import Orchestrator
from ...requests import ChatRequest, read_fields
from .connection import Peer, Result
from .content import read_prompt
from .listing import list_sessions
from .session import ServerConnection, Session
from .session_state import Client

ConnectServer = Callable[..., ServerConnection]
"""Takes the arguments of `MCPServer`, and returns the block within which it is connected."""

Opening = schema.NewSessionRequest | schema.LoadSessionRequest | schema.ResumeSessionRequest

_AGENT_OPTION = "agent"
_CAPABILITIES: JsonObject = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "audio": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {key: {} for key in ("list", "resume", "close", "delete", "title")},
}


class Agent:
    """The agent's side of one connection. Each public method answers the request of its name."""

    def __init__(
        self, chats: Orchestrator, outbox: Outbox, tasks: TaskGroup, connect: ConnectServer
    ) -> None:
        self.peer = Peer(outbox, self._handle)
        self._chats = chats
        self._tasks = tasks
        self._connect = connect
        self._client = Client()
        self._sessions: dict[str, Session] = {}

    async def initialize(self, asked: schema.InitializeRequest) -> JsonObject:
        can = asked.client_capabilities or schema.ClientCapabilities()
        self._client = Client(
            has_notices=can.session is not None and can.session.notices is not None,
            has_forms=can.elicitation is not None and can.elicitation.form is not None,
        )
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentCapabilities": _CAPABILITIES,
            "authMethods": [],
            "agentInfo": {"name": "manywire", "version": importlib.metadata.version("manywire")},
        }

    async def new(self, asked: schema.NewSessionRequest) -> JsonObject:
        chat_id, servers = new_id(), self._prepare(asked)
        await self._chats.check_access(chat_id, LOCAL_USER, "write")
        session = await self._open(chat_id, asked.cwd, None, servers)
        return {"sessionId": chat_id, **self._settings(session)}

    async def load(self, asked: schema.LoadSessionRequest) -> Result:
        session = await self._reopen(asked)
        return Result(self._settings(session), await session.load())

    async def resume(self, asked: schema.ResumeSessionRequest) -> JsonObject:
        return self._settings(await self._reopen(asked))

    async def list(self, asked: schema.ListSessionsRequest) -> JsonObject:
        cwd = None if asked.cwd is None else _folder(asked.cwd)
        page = await list_sessions(self._chats, cwd, asked.cursor)
        if not asked.cursor:
            page["sessions"][:0] = [
                {"sessionId": session.id, "cwd": session.cwd}
                for session in reversed(self._sessions.values())
                if not session.has_chat and cwd in (None, session.cwd)
            ]
        return page

    async def prompt(self, asked: schema.PromptRequest) -> JsonObject:
        session, limits = self._session(asked.session_id), self._chats.limits
        if len(asked.prompt) > limits.request_parts:
            raise TooLarge(f"The prompt is past {limits.describe('request_parts')}.")
        return {"stopReason": await session.prompt(read_prompt(asked.prompt))}

    async def cancel(self, asked: schema.CancelNotification) -> JsonObject:
        self._session(asked.session_id).cancel()
        return {}

    async def close(self, asked: schema.CloseSessionRequest) -> JsonObject:
        if asked.session_id not in self._sessions:
            await self._find(asked.session_id)
        await self._close(asked.session_id)
        return {}

    async def delete(self, asked: schema.DeleteSessionRequest) -> JsonObject:
        await self._close(asked.session_id)
        await self._chats.delete(_chat_id(asked.session_id), LOCAL_USER)
        return {}

    async def set_title(self, asked: schema.SetSessionTitleRequest) -> JsonObject:
        chat_id = _chat_id(asked.session_id)
        if session := self._sessions.get(chat_id):
            await session.ensure_chat()
        await self._chats.rename(chat_id, asked.title, LOCAL_USER)
        if session:
            await session.send_title()
        return {"title": (await self._chats.describe(chat_id, LOCAL_USER))["title"]}

    async def set_mode(self, asked: schema.SetSessionModeRequest) -> JsonObject:
        await self._choose_agent(self._session(asked.session_id), asked.mode_id)
        return {}

    async def set_option(self, asked: schema.SetSessionConfigOptionSelectRequest) -> JsonObject:
        session = self._session(asked.session_id)
        if asked.config_id != _AGENT_OPTION or not self._chats.has_named_agents:
            raise BadRequest("configId: there is no such option")
        await self._choose_agent(session, asked.value)
        return {"configOptions": self._settings(session)["configOptions"]}

    async def _handle(self, method: str, params: Json) -> JsonObject | Result:
        if method not in _METHODS:
            raise RequestError.method_not_found(method[:256])
        kind, answer = _METHODS[method]
        try:
            asked = kind.model_validate(params or {}, context=WIRE_VALIDATION_CONTEXT)
        except ValidationError as error:
            raise BadRequest(explain_invalid(error)) from None
        return await answer(self, asked)

    def _session(self, session_id: str) -> Session:
        if session := self._sessions.get(session_id):
            return session
        raise NotFound("sessionId: no such session is open. Make one, or load it first.")

    async def _find(self, session_id: str) -> JsonObject | None:
        """Describe a session's chat. Return `None` if the session is open and has no chat yet."""
        chat_id = _chat_id(session_id)
        try:
            return await self._chats.describe(chat_id, LOCAL_USER)
        except NotFound:
            if chat_id in self._sessions:
                return None
            raise

    def _prepare(self, asked: Opening) -> Sequence[ServerConnection]:
        """Check a request that opens a session, and return its servers, which have not started."""
        cwd, limits = _folder(asked.cwd), self._chats.limits
        if len(self._sessions) >= limits.user_connections:
            raise TooMany(f"The open sessions are at {limits.describe('user_connections')}.")
        try:
            return [self._connect(s.name, **_address(s, cwd)) for s in asked.mcp_servers or ()]
        except UsageError as error:
            raise BadRequest(f"mcpServers: {error}") from None

    async def _reopen(
        self, asked: schema.LoadSessionRequest | schema.ResumeSessionRequest
    ) -> Session:
        servers, chat = self._prepare(asked), await self._find(asked.session_id)
        return await self._open(asked.session_id, asked.cwd, chat, servers)

    async def _open(
        self, chat_id: str, cwd: str, chat: JsonObject | None, servers: Sequence[ServerConnection]
    ) -> Session:
        await self._close(chat_id)
        agent = chat["agent"] if chat and chat["agent"] in self._chats.agent_names else None
        self._sessions[chat_id] = session = Session(
            id=chat_id,
            cwd=_folder(cwd),
            agent=agent,
            has_chat=chat is not None,
            chats=self._chats,
            peer=self.peer,
            client=self._client,
            tasks=self._tasks,
        )
        await session.open(servers)
        return session

    async def _close(self, session_id: str) -> None:
        """Close a session if it is open, and again if another request reopens it meanwhile."""
        while session := self._sessions.pop(session_id, None):
            await session.close()

    async def _choose_agent(self, session: Session, name: str) -> None:
        if name not in (names := self._chats.agent_names):
            raise BadRequest(f"There is no such agent. The agents are: {', '.join(names)}.")
        chat = await self._find(session.id)
        if chat and (kept := chat["agent"]) in names and kept != name:
            raise Conflict(f"This chat belongs to {kept}. Start a new one for another agent.")
        session.agent = name

    def _settings(self, session: Session) -> JsonObject:
        """Offer the agents as an option, and as modes for a client that has no options."""
        if not self._chats.has_named_agents:
            return {}
        names = self._chats.agent_names
        current = session.agent or names[0]
        option = {"id": _AGENT_OPTION, "name": "Agent", "category": "mode", "type": "select"}
        choices = [{"value": name, "name": name} for name in names]
        modes = [{"id": name, "name": name} for name in names]
        return {
            "configOptions": [{**option, "currentValue": current, "options": choices}],
            "modes": {"currentModeId": current, "availableModes": modes},
        }


_METHODS: Mapping[str, tuple[type[BaseModel], Callable[[Agent, Any], Awaitable[Any]]]] = {
    "initialize": (schema.InitializeRequest, Agent.initialize),
    "session/new": (schema.NewSessionRequest, Agent.new),
    "session/load": (schema.LoadSessionRequest, Agent.load),
    "session/resume": (schema.ResumeSessionRequest, Agent.resume),
    "session/list": (schema.ListSessionsRequest, Agent.list),
    "session/prompt": (schema.PromptRequest, Agent.prompt),
    "session/cancel": (schema.CancelNotification, Agent.cancel),
    "session/close": (schema.CloseSessionRequest, Agent.close),
    "session/delete": (schema.DeleteSessionRequest, Agent.delete),
    "session/set_title": (schema.SetSessionTitleRequest, Agent.set_title),
    "session/set_mode": (schema.SetSessionModeRequest, Agent.set_mode),
    "session/set_config_option": (schema.SetSessionConfigOptionSelectRequest, Agent.set_option),
}


def _chat_id(session_id: str) -> str:
    try:
        return read_fields(ChatRequest, {"id": session_id}).id
    except BadRequest:
        raise NotFound("There is no such chat.") from None


def _folder(cwd: str) -> str:
    if not os.path.isabs(cwd):
        raise BadRequest("cwd: it must be an absolute path")
    return os.path.normpath(cwd)


def _address(server: Any, cwd: str) -> JsonObject:
    """Return the arguments of `MCPServer` that say where one of the client's servers is."""
    if isinstance(server, schema.McpServerStdio):
        env = {variable.name: variable.value for variable in server.env}
        return {"command": server.command, "args": server.args, "env": env, "cwd": cwd}
    if isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
        headers = {header.name: header.value for header in server.headers}
        return {"url": server.url, "headers": headers, "sse": server.type == "sse"}
    raise BadRequest("mcpServers: a server's type is stdio, http or sse")
