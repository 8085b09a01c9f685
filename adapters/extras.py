"""Optional dependencies."""

from collections.abc import Generator
from contextlib import contextmanager

from ..core.protocol.errors import UsageError


class MissingExtra(UsageError, ImportError):
    """A package that this feature needs is not installed."""


@contextmanager
def needs_extra(extra: str) -> Generator[None]:
    """Wrap the imports of an extra's packages, so that a missing one says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f'{error.name} is not installed. It comes with: pip install "manywire[{extra}]"'
        ) from error
