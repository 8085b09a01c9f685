"""Which addresses are taken for the path of a SQLite file."""

from pathlib import Path

import pytest

from manywire.composition import Runtime
from manywire.core import UsageError
from support.cluster_app import handler

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "address",
    [
        "host=db user=ann password=sesame dbname=chats",
        " password = 'sesame' host=/run/postgresql",
        "User Id=ann;Password=sesame",
        "postgresql:/ann:sesame@db/chats",
        "postgresql+psycopg:/db/chats?password=sesame",
        "postgresql//ann:sesame@db/chats",
        "ann:sesame@db/chats",
        Path("postgresql://ann:sesame@db/chats"),
    ],
)
async def test_a_database_address_does_not_become_a_file(address, tmp_path):
    with pytest.raises(UsageError, match="postgresql://USER:PASSWORD@HOST") as caught:
        async with Runtime(handler, store=address):
            pass
    assert "sesame" not in str(caught.value) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", ["postgres.db", "./host=db", "a/b=c", "ann@home", "at-10:30.db"])
async def test_an_odd_file_name_is_still_a_file(path):
    async with Runtime(handler, store=path):
        assert Path(path).is_file()
