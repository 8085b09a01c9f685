"""Finds a page of a user's newest chats that match a query or metadata.

There are two ways. A walk down the user's list tests each chat, and soon fills a page if matches
are common. An index names all matches, to be sorted, which is quick if they are rare. A search
starts to walk, and then tries the two in turn with growing budgets. So it costs about what the
better way costs, and a user with few chats pays nothing for the size of the store.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence

import attrs

from ...core.protocol.codec import Json
from .session import Row, Session
from .terms import Term

Key = tuple[int, str]
"""A chat's place in a list: its time and its id."""

VECTOR = "array_to_tsvector(string_to_array(btrim(terms), ' '))"
"""The expression that PostgreSQL indexes for a passage. It bypasses PostgreSQL's text parser."""

_NEWEST: Key = (2**62, "")
_OLDEST: Key = (-(2**62), "")
_FIRST_WALK = 256
_MATCHES_PER_STEP = 64
"""How many matches an index may name, for each chat of the last walk."""
_WORTH_WALKING = 10
"""A walk goes on with no look at an index if it would end within this many times its length."""
_SAMPLE = 64
_COMMON_SHARE = 0.1
_BELOW = "l.user_id = ? AND (l.updated_at, l.chat_id) < (?, ?)"
_NEWEST_FIRST = "ORDER BY l.updated_at DESC, l.chat_id DESC"


@attrs.frozen
class _Sql:
    text: str
    parameters: Row


def label(key: str, value: Json) -> str:
    """Return what `labels` holds for a key and value of a chat's metadata."""
    # JSON has one kind of number, so 1.0 is 1.
    canonical = json.dumps(
        json.loads(json.dumps([key, value]), parse_float=_number), sort_keys=True
    )
    return hashlib.blake2b(canonical.encode(), digest_size=16).hexdigest()


def find(
    db: Session,
    user_id: str,
    limit: int,
    after: Key | None,
    terms: Sequence[Term],
    metadata: Mapping[str, Json],
) -> list[str]:
    """Return the ids of the user's newest chats below `after` that have the terms and metadata."""
    if db.dialect.name == "postgres":
        # These statements are written for their indexes, whatever the statistics say of a table.
        db.rows("SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)")
    labels = [label(key, value) for key, value in metadata.items()]
    test = _all([*map(_has_label, labels), *([_has_terms(terms)] if terms else [])])
    found: list[str] = []
    start, steps = after or _NEWEST, _FIRST_WALK
    while True:
        end = _key_after(db, user_id, start, steps)
        found += _walk(db, user_id, start, end or _OLDEST, test, limit - len(found))
        if len(found) == limit or end is None:
            return found
        start = end
        if len(found) * _WORTH_WALKING < limit:
            for source, rest in _sources(db, user_id, terms, labels):
                budget = steps * _MATCHES_PER_STEP
                if (keys := _look_up(db, user_id, source, rest, budget)) is not None:
                    newest = sorted((key for key in keys if key < start), reverse=True)
                    return [*found, *(chat_id for _, chat_id in newest)][:limit]
        steps *= 4


def _number(digits: str) -> float:
    return int(number) if (number := float(digits)).is_integer() else number


def _all(conditions: Sequence[_Sql]) -> _Sql:
    text = " AND ".join(condition.text for condition in conditions) or "TRUE"
    return _Sql(text, [value for condition in conditions for value in condition.parameters])


# The tests of a chat are scalar subqueries, which a planner cannot turn into joins of whole tables.
def _has_label(digest: str) -> _Sql:
    query = "(SELECT 1 FROM {p}labels b WHERE b.chat_id = l.chat_id AND b.digest = ?) = 1"
    return _Sql(query, [digest])


def _has_terms(terms: Sequence[Term]) -> _Sql:
    like = _all([*map(_like, terms)])
    query = f"SELECT 1 FROM {{p}}passages p WHERE p.chat_id = l.chat_id AND {like.text} LIMIT 1"
    return _Sql(f"({query}) = 1", like.parameters)


def _like(term: Term) -> _Sql:
    return _Sql("p.terms LIKE ?", [f"% {term.text}{'' if term.is_prefix else ' '}%"])


def _key_after(db: Session, user_id: str, start: Key, steps: int) -> Key | None:
    query = f"""SELECT l.updated_at, l.chat_id FROM {{p}}listings l
        WHERE {_BELOW} {_NEWEST_FIRST} LIMIT 1 OFFSET ?"""
    return next(iter(db.rows(query, [user_id, *start, steps - 1])), None)


def _walk(db: Session, user_id: str, start: Key, end: Key, test: _Sql, limit: int) -> list[str]:
    query = f"""SELECT l.chat_id FROM {{p}}listings l WHERE {_BELOW}
        AND (l.updated_at, l.chat_id) >= (?, ?) AND {test.text} {_NEWEST_FIRST} LIMIT ?"""
    rows = db.rows(query, [user_id, *start, *end, *test.parameters, limit])
    return [chat_id for (chat_id,) in rows]


def _sources(
    db: Session, user_id: str, terms: Sequence[Term], labels: Sequence[str]
) -> list[tuple[_Sql, _Sql]]:
    """Return each SELECT of chats that an index answers, with the test that those still need."""
    sources: list[tuple[_Sql, _Sql]] = []
    if terms:
        rare = _rare_terms(db, user_id, terms)
        sources.append((_matching(db, rare, terms), _all([*map(_has_label, labels)])))
    for digest in labels:
        others = [_has_label(other) for other in labels if other != digest]
        labelled = _Sql("SELECT chat_id FROM {p}labels WHERE digest = ?", [digest])
        sources.append((labelled, _all([*others, *([_has_terms(terms)] if terms else [])])))
    return sources


def _rare_terms(db: Session, user_id: str, terms: Sequence[Term]) -> Sequence[Term]:
    """Leave out the terms that the user's newest chats are full of, unless that is all of them.

    Both databases gather every match of a prefix before they look at the other terms.
    """
    if len(terms) == 1:
        return terms
    tests = [_has_terms([term]) for term in terms]
    counts = ", ".join(f"COUNT(*) FILTER (WHERE {test.text})" for test in tests)
    newest = f"SELECT l.chat_id FROM {{p}}listings l WHERE {_BELOW} {_NEWEST_FIRST} LIMIT ?"
    parameters = [*_all(tests).parameters, user_id, *_NEWEST, _SAMPLE]
    [hits] = db.rows(f"SELECT {counts} FROM ({newest}) l", parameters)
    pairs = zip(terms, hits, strict=True)
    return [term for term, count in pairs if count <= _SAMPLE * _COMMON_SHARE] or terms


def _matching(db: Session, rare: Sequence[Term], terms: Sequence[Term]) -> _Sql:
    """Select a row for each passage with the rare terms: its chat, or NULL if it lacks another."""
    if db.dialect.name == "postgres":
        query = " & ".join(f"'{term.text}'{':*' * term.is_prefix}" for term in rare)
        source = f"{{p}}passages p WHERE {VECTOR} @@ CAST(? AS tsquery)"
    else:
        query = " AND ".join(f'"{term.text}"{"*" * term.is_prefix}' for term in rare)
        source = "{p}search s CROSS JOIN {p}passages p ON p.id = s.rowid WHERE {p}search MATCH ?"
    others = _all([_like(term) for term in terms if term not in rare])
    select = f"SELECT CASE WHEN {others.text} THEN p.chat_id END AS chat_id FROM {source}"
    return _Sql(select, [*others.parameters, query])


def _look_up(db: Session, user_id: str, source: _Sql, test: _Sql, budget: int) -> set[Key] | None:
    """Return the user's chats among an index's matches, or `None` if it has too many."""
    query = f"""SELECT (SELECT l.updated_at FROM {{p}}listings l
            WHERE l.user_id = ? AND l.chat_id = m.chat_id AND {test.text}), m.chat_id
        FROM ({source.text} LIMIT ?) m"""
    rows = db.rows(query, [user_id, *test.parameters, *source.parameters, budget])
    if len(rows) == budget:
        return None
    return {(updated_at, chat_id) for updated_at, chat_id in rows if updated_at is not None}
