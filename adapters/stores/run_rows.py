"""The statements on the tables of runs and their journals.

A run's `node` is empty while nobody holds its lease. The state `orphaned` is not stored: it is
`running` with a node that is gone.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

import attrs

from ...core.protocol import codec
from ...core.runs.record import InboxEntry, JournalEntry, Lease, RunRecord
from .session import Row, Session, in_batches, insert, marks, select_in

IsAlive = Callable[[str, int], bool]
"""Whether a node still holds a lease that it renewed this many milliseconds ago."""

COLUMNS = """r.id, r.chat_id, r.state, r.agent, r.user_id, r.user_name, r.user_has_data,
    r.request_key, r.is_answer, r.due_at, r.is_background, r.message_id, r.inbox, r.node,
    {now} - COALESCE(r.ended_at, r.renewed_at)"""
"""What `read` takes, of the runs table under the name `r`."""

_RENEWED_AFTER_MS = 1000


def read(row: Row, is_alive: IsAlive) -> RunRecord:
    """Return the record in a row of `COLUMNS`."""
    run_id, chat_id, state, agent, user_id, name, has_data, key, is_answer, due_at = row[:10]
    is_background, message_id, inbox, node, idle_ms = row[10:]
    is_held = state != "ended" and node != "" and is_alive(node, idle_ms)
    return RunRecord(
        id=run_id,
        chat_id=chat_id,
        agent=agent,
        user_id=user_id,
        user_name=name and codec.loads(name),
        user_has_data=bool(has_data),
        key=key,
        is_answer=bool(is_answer),
        is_background=bool(is_background),
        due_at=due_at,
        state="orphaned" if state == "running" and not is_held else state,
        message_id=message_id,
        is_reserved=is_held and state != "running",
        inbox=inbox,
        idle_seconds=idle_ms / 1000,
    )


def with_command(db: Session, run: RunRecord) -> RunRecord:
    """Return a waiting run with its command and body."""
    [(command, body)] = db.rows("SELECT command, body FROM {p}runs WHERE id = ?", [run.id])
    return attrs.evolve(run, command=command or b"", body=body or b"")


def save(db: Session, run: RunRecord, node: str) -> None:
    """Add a run, or move one that waits to its next state."""
    is_running = run.state == "running"
    position = _next_position(db, run) if run.state == "queued" else 0
    # The name is kept as JSON, since it may hold what a text column refuses.
    name = None if run.user_name is None else codec.dumps(run.user_name)
    db.count(
        """INSERT INTO {p}runs (id, chat_id, position, agent, user_id, user_name, user_has_data,
            request_key, is_answer, is_background, due_at, state, message_id, node, fence,
            command, body, renewed_at, ended_at)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?,
            {now}, CASE WHEN ? = 1 THEN {now} END)
        ON CONFLICT (id) DO UPDATE SET state = excluded.state, message_id = excluded.message_id,
            node = excluded.node, fence = excluded.fence, command = NULL, body = NULL,
            renewed_at = excluded.renewed_at, ended_at = excluded.ended_at""",
        [
            *(run.id, run.chat_id, position, run.agent, run.user_id, name, int(run.user_has_data)),
            *(run.key, int(run.is_answer), int(run.is_background), run.due_at),
            *(run.state, run.message_id),
            *(node if is_running or run.is_reserved else "", int(is_running)),
            *(run.command or None, run.body or None, int(run.state == "ended")),
        ],
    )


def lock_all(db: Session, chat_id: str) -> None:
    """Lock a chat's runs in the order that all writers use, before several of them are changed."""
    db.lock("SELECT 1 FROM {p}runs WHERE chat_id = ? ORDER BY id {lock}", [chat_id])


def unblock(db: Session, chat_id: str) -> None:
    """Queue a chat's blocked runs again."""
    lock_all(db, chat_id)
    query = "UPDATE {p}runs SET state = 'queued' WHERE chat_id = ? AND state = 'blocked'"
    db.count(query, [chat_id])


def post(db: Session, entries: Mapping[str, InboxEntry]) -> None:
    """Put entries in the inboxes of runs."""
    query = "UPDATE {p}runs SET inbox = ? WHERE id = ? AND (inbox IS NULL OR inbox <> 'stop')"
    for run_id in sorted(entries):
        db.count(query, [entries[run_id], run_id])


def renew(db: Session, leases: Sequence[Lease]) -> dict[str, InboxEntry | None]:
    """Renew the leases that still hold, and return the inbox of each of their runs."""
    held = _lock_held(db, leases)
    stale = [run_id for run_id, (_, idle_ms) in held.items() if idle_ms > _RENEWED_AFTER_MS]
    _update(db, "renewed_at = {now}", stale)
    return {run_id: inbox for run_id, (inbox, _) in held.items()}


def release(db: Session, leases: Sequence[Lease]) -> None:
    """Give up the leases that still hold."""
    _update(db, "node = '', renewed_at = {now}", list(_lock_held(db, leases)))


def take_over(db: Session, run: RunRecord, node: str, is_alive: IsAlive) -> Lease | None:
    """Make this node the owner of a run, if that is orphaned."""
    query = f"SELECT r.fence, {COLUMNS} FROM {{p}}runs r WHERE r.id = ? {{lock}}"
    for fence, *row in db.rows(query, [run.id]):
        if read(row, is_alive).state == "orphaned":
            db.count(
                "UPDATE {p}runs SET node = ?, fence = ?, renewed_at = {now} WHERE id = ?",
                [node, fence + 1, run.id],
            )
            return Lease(run.chat_id, run.id, fence + 1)
    return None


def end(db: Session, lease: Lease, entries: Sequence[JournalEntry], pauses: bool) -> bool:
    """End a run, and return False if it had ended or the lease is lost."""
    if pauses:
        lock_all(db, lease.chat_id)
    if not db.count(
        """UPDATE {p}runs SET state = 'ended', ended_at = {now}
        WHERE id = ? AND fence = ? AND ended_at IS NULL""",
        [lease.run_id, lease.fence],
    ):
        return False
    db.count("DELETE FROM {p}journal WHERE run_id = ? AND is_notes = 1", [lease.run_id])
    append(db, [entry for entry in entries if not entry.is_private])
    if pauses and db.rows("SELECT 1 FROM {p}runs WHERE id = ? AND inbox IS NULL", [lease.run_id]):
        db.count(
            """UPDATE {p}runs SET state = 'blocked'
            WHERE chat_id = ? AND state = 'queued' AND is_answer = 0 AND due_at <= {now}""",
            [lease.chat_id],
        )
    return True


def has_fence(db: Session, lease: Lease) -> bool:
    """Whether the lease was the last one of its run."""
    query = "SELECT 1 FROM {p}runs WHERE id = ? AND fence = ?"
    return bool(db.rows(query, [lease.run_id, lease.fence]))


def has_queue(db: Session, chat_id: str) -> bool:
    """Whether a chat has a queued run that is due."""
    query = "SELECT 1 FROM {p}runs WHERE chat_id = ? AND state = 'queued' AND due_at <= {now}"
    return bool(db.rows(query, [chat_id]))


def count_queued(db: Session) -> int:
    """Count the queued runs that are due."""
    query = """SELECT COUNT(*) FROM {p}runs
        WHERE ended_at IS NULL AND state = 'queued' AND due_at <= {now}"""
    return db.rows(query)[0][0]


def available(
    db: Session, agents: Collection[str], limit: int, is_alive: IsAlive
) -> list[RunRecord]:
    """List the orphaned runs, and queued ones that can start."""
    running = "FROM {p}runs r WHERE r.ended_at IS NULL AND r.state = 'running'"
    nodes = db.rows(f"SELECT node, {{now}} - MIN(renewed_at) {running} GROUP BY node")
    rows: list[Row] = []
    for node, idle_ms in nodes:
        if node == "" or not is_alive(node, idle_ms):
            rows += db.rows(f"SELECT {COLUMNS} {running} AND node = ?", [node])
    rows += db.rows(
        f"""SELECT {COLUMNS} FROM {{p}}runs r JOIN {{p}}chats c ON c.id = r.chat_id
        WHERE r.ended_at IS NULL AND r.state = 'queued' AND r.due_at <= {{now}} AND c.is_busy = 0
        AND (r.agent IN {marks([*agents])} OR r.inbox = 'stop') ORDER BY r.due_at LIMIT ?""",
        [*agents, limit],
    )
    return [run for run in (read(row, is_alive) for row in rows) if run.state != "running"]


def append(db: Session, entries: Sequence[JournalEntry]) -> None:
    """Add entries to their runs' journals."""
    rows = [(e.run_id, int(e.is_private), e.fence, e.end, b"\n".join(e.lines)) for e in entries]
    insert(db, "{p}journal (run_id, is_notes, fence, line_count, lines)", rows)


def journal(
    db: Session, run_id: str, after: tuple[int, int], private: bool
) -> list[JournalEntry] | None:
    """Read a run's journal, or return `None` if there is no such run."""
    rows = db.rows(
        """SELECT fence, line_count, is_notes, lines FROM {p}journal
        WHERE run_id = ? AND is_notes IN (0, ?) AND (fence, line_count) > (?, ?)
        ORDER BY fence, line_count, is_notes""",
        [run_id, int(private), *after],
    )
    if not rows and not db.rows("SELECT 1 FROM {p}runs WHERE id = ?", [run_id]):
        return None
    return [
        JournalEntry(run_id, fence, count, text.split(b"\n"), bool(is_notes))
        for fence, count, is_notes, text in rows
    ]


def _next_position(db: Session, run: RunRecord) -> int:
    """Return the time at which a run joins its queue, raised above all that join no later."""
    [(now,)] = db.rows("SELECT {now}")
    joins_at = max(now, run.due_at)
    query = """SELECT COALESCE(MAX(position), 0) FROM {p}runs
        WHERE chat_id = ? AND ended_at IS NULL AND due_at <= ?"""
    [(last,)] = db.rows(query, [run.chat_id, joins_at])
    return max(joins_at, last + 1)


def _lock_held(db: Session, leases: Sequence[Lease]) -> dict[str, tuple[InboxEntry | None, int]]:
    """Lock the runs of these leases. Return the inbox and the lease's age of those that hold."""
    query = """SELECT id, fence, inbox, {now} - renewed_at FROM {p}runs
        WHERE id IN {list} AND ended_at IS NULL ORDER BY id {lock}"""
    fences = {lease.run_id: lease.fence for lease in leases}
    found = select_in(db, query, sorted(fences))
    return {run: (inbox, idle_ms) for run, fence, inbox, idle_ms in found if fences[run] == fence}


def _update(db: Session, assignments: str, run_ids: Sequence[str]) -> None:
    for batch in in_batches(run_ids):
        db.count(f"UPDATE {{p}}runs SET {assignments} WHERE id IN {marks(batch)}", batch)
