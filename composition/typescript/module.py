"""Finds the tools of an app's handlers, and writes the module that has their types."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, cast, get_args

from ...core.agents.agent import Agent
from ...core.agents.functions import FunctionTool, as_tool
from ...core.agents.tools import Tool
from ...core.engine.questions import ASK_USER
from ...core.protocol.errors import ErrorKind
from .outputs import output_schema, value_schema
from .schemas import Declarations, block, comment, literal, member, union

ToolTypes = defaultdict[str, list[str]]
"""By a tool's name, the names of its types. Two agents may each have a tool of that name."""

_HEAD = f"""\
// Written by `manywire types`. Run it again when the tools change.

import type {{ FileUIPart, UIDataTypes, UIMessage, UITools }} from "ai";

export type {{ FileUIPart }};

/** Use it as `useChat<ChatMessage>()`, or as `ChatMessage<AgentTools["name"]>` for one agent. */
export type ChatMessage<Tools extends UITools = ChatTools> = UIMessage<
  ChatMetadata,
  UIDataTypes,
  Tools
>;

/** The output of a sub-agent: its whole message, with its result once it has one. */
export type SubAgentMessage<Output, Tools extends UITools> = UIMessage<
  ChatMetadata & {{ output?: Output }},
  UIDataTypes,
  Tools
>;

/** What the server sets. Times are milliseconds since 1970. */
export type ChatMetadata = {{
  outcome?: "running" | "completed" | "paused" | "stopped" | "failed" | "interrupted" | "restarted";
  finishReason?: string | null;
  errorText?: string | null;
  errorCode?: {union(map(literal, get_args(ErrorKind)))} | null;
  editable?: string[];
  notices?: {{ code: string; text: string }}[];
  model?: string;
  usage?: {{
    inputTokens?: number;
    outputTokens?: number;
    totalTokens?: number;
    cachedInputTokens?: number;
    cacheWriteInputTokens?: number;
    reasoningTokens?: number;
  }};
  createdAt?: number;
  firstTokenAt?: number;
  author?: {{ id: string; name?: string | null }};
  version?: {{ index: number; count: number }};
}};

/** A tool's question. It comes as a `dynamic-tool` part, and `addToolOutput` answers it. */
export type AskUserTool = {{
  input: {{
    question: string;
    responseSchema: {{ [key: string]: unknown }};
    server?: string;
    url?: string;
  }};
  output: unknown;
}};"""
_RESERVED = (
    *("FileUIPart", "UIDataTypes", "UIMessage", "UITools", "ChatMessage", "SubAgentMessage"),
    *("ChatMetadata", "AskUserTool", "ChatTools", "AgentTools", "AgentName"),
)


class TypesModule:
    """The types of a runtime's agents. `extras` are the agents and tools of plain handlers."""

    def __init__(self, agents: Mapping[str, object], extras: Sequence[object] = ()) -> None:
        self.gaps: list[str] = []
        """What the types leave out, as sentences for the user."""
        self._declarations = Declarations(_RESERVED)
        self._names: dict[Tool, str] = {}
        self._extras = [tool for extra in extras for tool in self._tools_of("An agent", extra)]
        self._agents = {name: self._served(name, handler) for name, handler in agents.items()}

    def source(self) -> str:
        """Return the module's text."""
        known = [tools for tools in self._agents.values() if tools is not None]
        everything = [*(tool for tools in known for tool in tools), *self._extras]
        all_tools = self._tools_type(everything if known else None)
        agents = block(member(name, self._tools_type(one)) for name, one in self._agents.items())
        gaps = comment("\n".join(self.gaps))
        sections = [
            _HEAD,
            *self._declarations,
            f"{gaps}export type ChatTools = {all_tools};",
            f"export type AgentTools = {agents};",
            "export type AgentName = keyof AgentTools;",
        ]
        return "\n\n".join(sections) + "\n"

    def _served(self, name: str, handler: object) -> Sequence[Tool] | None:
        """Return the tools of one of the runtime's handlers, or `None` if nothing is known."""
        if isinstance(handler, Agent | Tool):
            return self._tools_of(f"The agent {name!r}", cast(object, handler))
        if self._extras:
            return self._extras
        self.gaps.append(
            f"The handler {name!r} is not an Agent, so its tools cannot be known without running "
            "it. Name the agents and tools that it uses as further MODULE:NAME arguments."
        )
        return None

    def _tools_of(self, label: str, owner: Any) -> Sequence[Tool]:
        if not isinstance(owner, Agent):
            return [as_tool(owner)]
        gap = (
            f"{label} has toolsets or prepare_step, whose tools are known only in a run and are "
            "left out. Those of an MCP server come as dynamic-tool parts."
        )
        if owner.has_unlisted_tools and gap not in self.gaps:
            self.gaps.append(gap)
        return owner.listed_tools

    def _tools_type(self, tools: Sequence[Tool] | None) -> str:
        if tools is None:
            return "UITools"
        types = ToolTypes(list)
        for tool in (*tools, *_relayed(tools)):
            if not tool.dynamic:
                types[tool.name].append(self._tool_type(tool))
        types[ASK_USER].append("AskUserTool")
        return block(member(name, union(kinds)) for name, kinds in types.items())

    def _tool_type(self, tool: Tool) -> str:
        """Declare a tool's type unless that is done, and return its name."""
        if tool not in self._names:
            declarations = self._declarations
            name = self._names[tool] = declarations.reserve(f"{tool.name} tool")
            description, schema = tool.describe()
            sides = {"input": declarations.type_of(schema), "output": self._output_type(tool)}
            declarations.declare(name, block(member(*side) for side in sides.items()), description)
        return self._names[tool]

    def _output_type(self, tool: Tool) -> str:
        if child := _child_of(tool):
            result = self._declarations.type_of(value_schema(child.output_type))
            tools = self._tools_of(f"The sub-agent {tool.name!r}", child)
            return f"SubAgentMessage<{result}, {self._tools_type(tools)}>"
        schema = output_schema(tool) if isinstance(tool, FunctionTool) else {}
        return self._declarations.type_of(schema)


def _child_of(tool: Tool) -> Agent[Any] | None:
    child = tool.agent if isinstance(tool, FunctionTool) else None
    return child if isinstance(child, Agent) else None


def _relayed(tools: Sequence[Tool]) -> list[Tool]:
    """Return the sub-agents' tools that wait for the client, and so show as the parent's calls."""
    inner = [one for child in filter(None, map(_child_of, tools)) for one in child.listed_tools]
    waiting = [tool for tool in inner if tool.execute is None or tool.needs_approval]
    return [*waiting, *_relayed(inner)] if inner else []
