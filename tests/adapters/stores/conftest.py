import shutil
from pathlib import Path

import pytest

from support.services import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as service:
        yield service


@pytest.fixture
def version_1(tmp_path):
    """A copy of the store that make_fixture.py wrote at schema version 1."""
    return shutil.copy(Path(__file__).with_name("fixtures") / "version-1.db", tmp_path / "old.db")
