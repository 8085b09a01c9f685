"""What an app passes to its framework for each run."""

from collections.abc import Callable, Mapping
from typing import Any

from ...core.engine.context import Context
from ...core.engine.tasks import MaybeAwaitable, resolve

PerRun = Callable[[Context], MaybeAwaitable[Mapping[str, Any]]]
"""A sync or async function of the context. It is called again after a pause."""


async def options_for(ctx: Context, function: PerRun | None) -> dict[str, Any]:
    """Return a copy of what the function gives, if there is one."""
    return dict(await resolve(function(ctx))) if function else {}
