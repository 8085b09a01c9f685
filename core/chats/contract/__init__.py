"""The tests that every store has to pass. They need pytest.

A subclass of `StoreContract` or `DurableStoreContract` runs them on a store of your own, as
docs/storage.md shows.
"""

from .catalog import CatalogContract
from .chats import ChatContract
from .files import FileContract
from .retention import RetentionContract
from .runs import RunContract, SeveralNodesContract
from .tree import TreeContract
from .usage import UsageContract

__all__ = ["DurableStoreContract", "StoreContract"]


class StoreContract(
    ChatContract,
    TreeContract,
    RunContract,
    FileContract,
    CatalogContract,
    RetentionContract,
    UsageContract,
):
    """Subclass it under a name that begins with `Test`, and give it the `new_store` fixture."""


class DurableStoreContract(StoreContract, SeveralNodesContract):
    """Adds the tests for a store that outlasts its process, and that several can open at once."""
