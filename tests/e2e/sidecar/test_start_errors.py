"""What the Python client says of a sidecar that does not start."""

import sys

import pytest

from manywire.transports.client import Disconnected, spawn

pytestmark = pytest.mark.anyio
SIDECAR = [sys.executable, "-m", "manywire.composition", "sidecar"]


@pytest.mark.parametrize(
    ("command", "cwd", "cause"),
    [
        (["./absent"], ".", "no program /.*absent"),
        (["absent"], ".", "no program absent on the PATH"),
        (SIDECAR, "absent", "cwd, .*absent, does not exist"),
        (SIDECAR, "plain", "cwd, .*plain, is not a folder"),
        (["./plain"], ".", "no permission to run ./plain"),
        (["./moved"], ".", "moved needs an interpreter that is missing"),
        ([*SIDECAR, "broken:app"], ".", "No module named 'no_such_library'$"),
        ([*SIDECAR, "--store=plain"], ".", "plain as a SQLite store: file is not a database$"),
    ],
)
async def test_the_cause_is_named(command, cwd, cause, tmp_path):
    (tmp_path / "plain").write_text("These are no chats. " * 20)
    (tmp_path / "broken.py").write_text("import no_such_library")
    (tmp_path / "moved").write_text("#!/no/such/python\n")
    (tmp_path / "moved").chmod(0o755)
    with pytest.raises(Disconnected, match=cause):
        async with spawn(command, cwd=tmp_path / cwd):
            pass
