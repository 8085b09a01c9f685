"""Leaves out the settings that a model does not support, such as a reasoning model's `top_p`."""

import re
from collections.abc import Hashable, Set

import attrs

from ...core.agents.model import ModelSettings
from ...core.engine.log import logger
from .wordings import Wordings

STOP = "stop"
_FIELDS = {"temperature": "temperature", "top_p": "top_p", "seed": "seed", STOP: "stop_sequences"}
"""The fields of `ModelSettings` that may be left out, by their names in a request."""
_IN_EXTRA = (
    "temperature",
    "top_p",
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "top_k",
    "parallel_tool_calls",
)
_UNSUPPORTED = Wordings(
    r"unsupported|(not|n't) (be )?(support|allow|permit|enabled|accept)|unknown|unrecogni[sz]ed",
    r"unexpected|extra.(inputs|forbidden)|cannot both|deprecated|only \S+ is allowed",
)


class RefusedSettings:
    """Remembers what one model has refused.

    That can depend on the other settings, as `temperature` does on the reasoning effort.
    """

    def __init__(self, model: str) -> None:
        self._model = model
        self._known: dict[Hashable, frozenset[str]] = {}

    def among(self, settings: ModelSettings) -> frozenset[str]:
        """Return the names of those that were refused when they were last used like this."""
        return self._known.get(_combination(settings), frozenset()) if self._known else frozenset()

    def remember(self, settings: ModelSettings, refused: frozenset[str]) -> None:
        """Note that a request has passed without the settings of these names."""
        if news := sorted(refused - self.among(settings)):
            self._known[_combination(settings)] = refused
            logger().warning(
                "model refuses settings, so they are left out", model=self._model, settings=news
            )


def refused_setting(complaint: str, settings: ModelSettings) -> str | None:
    """Return the name of a setting in use that a server's error calls unsupported.

    A value that is only out of range is the program's mistake, and stays an error.
    """
    if not _UNSUPPORTED.search(complaint):
        return None
    # xAI writes presencePenalty, and Mistral and others stop_sequences.
    words = re.findall(r"[a-z]+", complaint.lower().replace("_", "").replace("sequences", ""))
    return next((name for name in _in_use(settings) if name.replace("_", "") in words), None)


def without(settings: ModelSettings, names: Set[str]) -> ModelSettings:
    """Return the settings with these left out."""
    if not names:
        return settings
    extra = {name: value for name, value in settings.extra.items() if name not in names}
    cleared = {field: None for name, field in _FIELDS.items() if name in names}
    return attrs.evolve(settings, extra=extra, **cleared)


def _in_use(settings: ModelSettings) -> list[str]:
    used = [name for name, field in _FIELDS.items() if getattr(settings, field) is not None]
    return used + [name for name in _IN_EXTRA if settings.extra.get(name) is not None]


def _combination(settings: ModelSettings) -> Hashable:
    extra = settings.extra
    return *_in_use(settings), str(extra.get("reasoning_effort") or extra.get("reasoning"))
