"""The placeholders that apps allow in a config's values."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from ...core.protocol.errors import UsageError

_BRACED = r"\$\{(?:env:)?(?P<name>[^{}]+?)(?::-(?P<default>[^{}]*))?\}"
_IN_PATH = re.compile(_BRACED)
_IN_SETTING = re.compile(
    rf"{_BRACED}|\{{env:(?P<plain>\w+)\}}|(?<!\S)\$(?P<bare>[A-Z_][A-Z0-9_]*)$"
)


class Variables:
    """Fills in `${NAME}`, `${env:NAME}`, `${NAME:-default}` and the editors' folder names."""

    def __init__(self, config: Path) -> None:
        folder = config.absolute().parent
        # Editors keep the file in a hidden folder of the project, such as .vscode.
        workspace = folder.parent if folder.name.startswith(".") else folder
        self._built_in = {
            "workspaceFolder": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def in_path(self, text: str, left_to_child: Collection[str]) -> str:
        """Expand a command, argument, folder or URL. A leading `~/` is the home folder.

        Bridges such as mcp-remote fill in their own `env`, which keeps a key off the command line.
        """

        def fill(found: re.Match[str]) -> str:
            is_childs = found["name"] in left_to_child and found["name"] not in os.environ
            return found[0] if is_childs else self._value(found["name"], found["default"])

        return _IN_PATH.sub(fill, os.path.expanduser(text) if re.match(r"~[/\\]", text) else text)

    def in_setting(self, text: str) -> str:
        """Expand a value of env or headers, where `{env:NAME}` and a last `$NAME` count too."""
        return _IN_SETTING.sub(
            lambda found: self._value(
                found["name"] or found["plain"] or found["bare"], found["default"]
            ),
            text,
        )

    def _value(self, name: str, default: str | None) -> str:
        value = self._built_in.get(name, os.environ.get(name))
        if default is not None:
            return value or default
        if value is not None:
            return value
        if ":" in name:
            raise UsageError(
                f"uses ${{{name}}}, which only the editor can fill in. "
                "Put the value in an environment variable and write ${NAME}."
            )
        raise UsageError(f"uses the environment variable {name}, which is not set.")
