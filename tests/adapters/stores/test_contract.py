import pytest

from manywire.adapters.stores import MemoryStore, SQLiteStore
from manywire.adapters.stores.postgres import PostgresStore
from manywire.core.chats.contract import DurableStoreContract, StoreContract


class TestMemory(StoreContract):
    @pytest.fixture
    def new_store(self):
        return MemoryStore


class TestSQLite(DurableStoreContract):
    @pytest.fixture(params=["asyncio", "trio"])
    def anyio_backend(self, request):
        return request.param

    @pytest.fixture
    def new_store(self, tmp_path):
        return lambda: SQLiteStore(tmp_path / "chats.db")


class TestPostgres(DurableStoreContract):
    @pytest.fixture
    def new_store(self, postgres):
        # A collation that differs from byte order, as most databases have.
        url = postgres.new_database("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
        return lambda: PostgresStore(url)
