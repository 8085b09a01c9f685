"""Explains why a child process, such as a sidecar or an MCP server, did not start."""

import os
import shutil
from collections.abc import Mapping


def why_not_started(
    error: OSError,
    program: str | os.PathLike[str],
    cwd: str | os.PathLike[str] | None,
    environment: Mapping[str, str],
) -> str:
    """Name the cause. The system gives one error for a missing program, folder or interpreter."""
    cwd = cwd or os.curdir
    if not os.path.isdir(cwd):
        return f"its cwd, {cwd}, {'is not a folder' if os.path.exists(cwd) else 'does not exist'}"
    if not os.access(cwd, os.X_OK):
        return f"its cwd, {cwd}, may not be entered"
    if isinstance(error, PermissionError):
        return f"there is no permission to run {program}"
    if not isinstance(error, FileNotFoundError):
        return f"{program}: {error.strerror}"
    place, path = os.path.abspath(os.path.join(cwd, program)), environment.get("PATH", "")
    is_on_path = not os.path.dirname(program)
    if found := shutil.which(os.fspath(program) if is_on_path else place, path=path):
        return f"{found} needs an interpreter that is missing, as in a moved virtual environment"
    return f"there is no program {f'{program} on the PATH {path}' if is_on_path else place}"
