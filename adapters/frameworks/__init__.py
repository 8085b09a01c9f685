"""Agents of other frameworks, as handlers. Each framework is imported only when it is used."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ...core.agents.prompting.memory import check_window
from ...core.agents.stage import Stage
from ...core.protocol.messages import ToolPart
from ..extras import needs_extra
from .options import PerRun

if TYPE_CHECKING:
    from langgraph.pregel import Pregel  # pyright: ignore[reportMissingTypeStubs]
    from pydantic_ai.agent import AbstractAgent

__all__ = ["from_langgraph", "from_pydantic_ai"]

Output = TypeVar("Output")


def from_pydantic_ai(
    agent: "AbstractAgent[Any, Output]",
    *,
    options: PerRun | None = None,
    context_window: int | None = None,
    name: str | None = None,
) -> Stage[Output]:
    """Make a handler of a pydantic-ai agent. Its deferred calls become approvals and client tools.

    It is durable: after a crash it goes on from its last finished step, and repeats no tool.

    `options` gives keyword arguments for each `agent.run`, such as `deps` or `usage_limits`.
    `context_window` is in tokens, for a server that cuts a long prompt in silence.
    `name` tells stages apart after a pause, where the order of their calls may change.
    """
    with needs_extra("pydantic-ai"):
        from .pydantic_ai.stage import PydanticStage
    check_window(context_window)
    return PydanticStage(agent, options, context_window, name)


def from_langgraph(
    graph: "Pregel[Any, Any, Any, Any]",
    *,
    state: PerRun | None = None,
    options: PerRun | None = None,
    resume: Callable[[ToolPart], object] | None = None,
    context_window: int | None = None,
    name: str | None = None,
) -> Stage[str]:
    """Make a handler of a compiled graph, which gets the chat as `messages`.

    Its checkpoints are kept beside the message, in place of any checkpointer of its own. It is not
    durable, so a crash ends its answer as interrupted.

    - `state` gives more keys of the graph's input.
    - `options` gives keyword arguments for each `graph.astream`, such as `config` or `context`.
    - `resume` gives what `interrupt()` returns, from the call that holds the client's answer. By
      default that is `True`, or the client's result where the graph asked for data. A denial ends
      the graph, unless there is a `resume` or the interrupt has `response_schema=bool`.
    - `context_window` is in tokens, for a server that cuts a long prompt in silence.
    - `name` tells stages apart after a pause, and is the graph's by default.
    """
    with needs_extra("langgraph"):
        from .langgraph.stage import GraphStage
    check_window(context_window)
    return GraphStage(graph, state, options, resume, context_window, name)
