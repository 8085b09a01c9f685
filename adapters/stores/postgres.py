"""Chats in PostgreSQL, for any number of nodes.

Each call is a transaction of its own, so that it holds the rows of one chat and holds them briefly.
"""

import re
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from typing import Any, LiteralString, TypeVar

import anyio

from ...core.engine.tasks import background
from ...core.protocol.errors import Unavailable, UsageError
from ..extras import needs_extra
from .lane import Job, Lane, StoreFailed
from .schema import is_current, migrate
from .session import Dialect, Session
from .sql import Lanes, SqlStore

with needs_extra("postgres"):
    import psycopg
    from psycopg.abc import PQGen
    from psycopg.conninfo import conninfo_to_dict

T = TypeVar("T")
_DIALECT = Dialect(
    name="postgres",
    p="manywire_",
    now="(extract(epoch FROM statement_timestamp()) * 1000)::bigint",
    lock="FOR UPDATE",
    skip_locked="FOR UPDATE SKIP LOCKED",
    text='TEXT COLLATE "C"',
    blob="BYTEA",
    clustered="",
    parameter="%s",
    tables="SELECT tablename AS name FROM pg_tables WHERE schemaname = current_schema()",
)
# A paused node loses its locks before those who wait for them give up, and the server gives up
# before the client does. They are set for each transaction, which works behind a pooler too.
_DEADLINES = """SET LOCAL idle_in_transaction_session_timeout = '3s';
    SET LOCAL lock_timeout = '4s'; SET LOCAL statement_timeout = '7s'"""
_ANSWER_TIMEOUT = 8
_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_DEADLINES}"
_WRITE = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_DEADLINES}"
# A migration may rewrite every row, and the nodes that start beside it wait for it.
_MIGRATION_TIMEOUT = 3600
_MIGRATE = """BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '59min';
    SET LOCAL idle_in_transaction_session_timeout = '1min'"""
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 30, "fallback_application_name": "manywire"}
_CONNECTIONS_PER_LANE = 3
_PROBE_INTERVAL = 0.2
_MIGRATION_LOCK = int.from_bytes(b"manywire")


class PostgresStore(SqlStore):
    """Keeps chats in the database at a `postgresql://` URL, over at most eight connections.

    A run's owner holds a lease of ten seconds on the database's clock. If the connection breaks
    during a commit, the call raises `Unavailable` although the change may have been made.
    """

    is_shared = True

    def __init__(self, url: str) -> None:
        self._server = _Server(_read_url(url))

    @asynccontextmanager
    async def open(self, *, create: bool = True) -> AsyncGenerator[None]:
        async with super().open(create=create), background() as tasks:
            tasks.start_soon(self._probe_while_unresponsive)
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True), suppress(Unavailable):
                    await self.write(self._give_up_leases)

    def connect(self, stack: ExitStack, create: bool) -> Lanes:
        def lane(begin: LiteralString, size: int, *, is_probe: bool = False) -> Lane:
            links = [_Link(self._server, begin, is_probe=is_probe) for _ in range(size)]
            return Lane([stack.enter_context(closing(link)).run for link in links])

        try:
            with closing(_Link(self._server, _READ, is_probe=True)) as link:
                is_ready = link.transact(_is_ready)
            if not is_ready:
                slow = _Link(self._server, _MIGRATE, is_probe=True, timeout=_MIGRATION_TIMEOUT)
                with closing(slow):
                    slow.transact(lambda db: _migrate(db, create))
        except StoreFailed as failure:
            raise UsageError(f"Cannot use the PostgreSQL store: {failure.cause}") from None
        self._probes = lane(_READ, 1, is_probe=True)
        return Lanes(
            reads=lane(_READ, _CONNECTIONS_PER_LANE),
            writes=lane(_WRITE, _CONNECTIONS_PER_LANE),
            checkpoints=lane(_WRITE, 1),
            others=[self._probes],
        )

    async def _probe_while_unresponsive(self) -> None:
        while True:
            await anyio.sleep(_PROBE_INTERVAL)
            if self._server.is_unresponsive:
                with suppress(Unavailable):
                    await self._probes.run(lambda db: None)

    def _give_up_leases(self, db: Session) -> None:
        db.count(
            """UPDATE {p}runs SET node = '' WHERE id IN (
                SELECT id FROM {p}runs WHERE node = ? AND ended_at IS NULL {skip_locked})""",
            [self.node],
        )


class _Server:
    """What a store's connections have in common."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings: dict[str, Any] = _DEFAULTS | settings | {"client_encoding": "UTF8"}
        self.is_unresponsive = False
        """Whether it has stopped answering. Calls then fail at once, until a probe gets through."""


class _Connection(psycopg.Connection[Any]):
    answer_timeout: float = _ANSWER_TIMEOUT

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        """Give up on a frozen server, which enforces no deadline of its own."""
        return super().wait(gen, interval, timeout or self.answer_timeout)


class _Link:
    """One connection, made when it is needed and replaced when it has failed.

    Each of a lane's workers has its own. A pool would reconnect with a backoff, and so prolong an
    outage and hide its cause.
    """

    def __init__(
        self,
        server: _Server,
        begin: LiteralString,
        *,
        is_probe: bool,
        timeout: float = _ANSWER_TIMEOUT,
    ) -> None:
        self._timeout = timeout
        self._server = server
        self._begin: LiteralString = begin
        self._is_probe = is_probe
        self._connection: _Connection | None = None

    def run(self, jobs: list[Job]) -> None:
        for job in jobs:
            job.result = self.transact(job.work)

    def transact(self, work: Callable[[Session], T]) -> T:
        if self._server.is_unresponsive and not self._is_probe:
            raise _failure("the server does not answer")
        is_reused, is_committing, began = self._connection is not None, False, time.monotonic()
        try:
            # Prepared statements do not survive every pooler.
            self._connection = self._connection or _Connection.connect(
                autocommit=True, prepare_threshold=None, **self._server.settings
            )
            self._connection.answer_timeout = self._timeout
            self._connection.execute(self._begin)
            result = work(Session(_BinaryRows(self._connection), _DIALECT))
            is_committing = True
            self._connection.execute("COMMIT")
        except psycopg.Error as error:
            is_broken = self._connection is not None and self._connection.broken
            self.close()
            if is_reused and is_broken and not is_committing:
                # It died while idle, as all do when the server restarts, and nothing was done.
                return self.transact(work)
            is_unresponsive = error.sqlstate is None and (
                isinstance(error, psycopg.errors.ConnectionTimeout)
                or time.monotonic() - began >= self._timeout
            )
            self._server.is_unresponsive = is_unresponsive or (
                self._server.is_unresponsive and not self._is_probe
            )
            # The details of an error may quote a row.
            raise _failure(error.diag.message_primary or str(error) or "no answer") from None
        except BaseException:
            self.close()
            raise
        self._server.is_unresponsive = False
        return result

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


class _BinaryRows:
    """Keeps message bodies from travelling as hexadecimal text."""

    def __init__(self, connection: _Connection) -> None:
        self._connection = connection

    def execute(self, statement: Any, parameters: Any) -> Any:
        return self._connection.execute(statement, parameters, binary=True)


def _failure(cause: str) -> StoreFailed:
    return StoreFailed("The store is unavailable. Try again soon.", " ".join(cause.split()))


def _read_url(url: str) -> dict[str, Any]:
    # libpq's errors quote the URL, or the piece of a password that it has taken for a host.
    if re.fullmatch(r"postgres(ql)?://([^@/]*@)?[^@]*", url):
        with suppress(psycopg.Error, UnicodeError):
            return conninfo_to_dict(url)
    raise UsageError(
        "The store's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE, or has "
        "an unknown parameter. In a name or password, write @ as %40, / as %2F and % as %25."
    )


def _is_ready(db: Session) -> bool:
    [(encoding,)] = db.rows("SELECT current_setting('server_encoding')")
    if encoding != "UTF8":
        raise UsageError(f"The database's encoding is {encoding}. Create it with ENCODING 'UTF8'.")
    return is_current(db)


def _migrate(db: Session, create: bool) -> None:
    db.rows("SELECT pg_advisory_xact_lock(?)", [_MIGRATION_LOCK])
    migrate(db, create=create)
