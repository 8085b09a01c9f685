"""Config files as the desktop apps and editors have people write them."""

import json
import os

import pytest
from structlog.testing import capture_logs

from manywire.adapters.mcp import MCPServer, load_mcp_config
from manywire.adapters.mcp.endpoints import Child, Remote
from manywire.core import UsageError

FILES = {"command": "npx", "args": ["-y", "files"], "env": {"KEY": "k1"}}
URL = "https://mcp.example/v1"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "k1")
    monkeypatch.delenv("UNSET", raising=False)

    def load(content):
        (file := tmp_path / ".vscode" / "mcp.json").parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_mcp_config(file)

    return load


def one(**entry):
    return {"mcpServers": {"s": entry}}


@pytest.mark.parametrize(
    "config",
    [
        one(**FILES),
        one(**FILES, type="stdio", disabled=False, autoApprove=[], timeout=60, description="x"),
        {"servers": {"s": FILES}, "inputs": []},
        {"mcp": {"servers": {"s": FILES}}, "editor.fontSize": 12},
        {"context_servers": {"s": FILES | {"source": "custom"}}},
        {"mcp": {"s": {"command": ["npx", "-y", "files"], "environment": {"KEY": "{env:TOKEN}"}}}},
        {"s": FILES},
        {"s": FILES, "off": FILES | {"isActive": False, "toolFilter": {"deny": ["wipe"]}}},
        one(**FILES, toolTimeout=30, toolFilter={}, settings={"allowed_directories": ["a"]}),
        {"mcpServers": {"s": FILES, "off": {"command": "${UNSET}", "disabled": True}}},
        one(command="npx -y 'files'", env={"KEY": "${env:TOKEN}", "GONE": None}),
        one(command=" npx ", args=["-y", "${UNSET:-files}"], env={"KEY": "$TOKEN"}, cwd=None),
        b"\xef\xbb\xbf" + json.dumps(one(**FILES), indent=2).replace("\n", "\r\n").encode(),
        """// My servers
        {"mcpServers": {/* the "only" one, */ "s": {
            "command": "npx", "args": ["-y", "files",], "env": {"KEY": "${TOKEN}"}, // last
        },},}""",
    ],
)
def test_each_spelling_gives_the_same_child(load, config):
    (server,) = load(config)
    assert (server.name, server.safe) == ("s", [])
    assert server.endpoint == Child("npx", ["-y", "files"], {"KEY": "k1"}, None)


@pytest.mark.parametrize(
    ("entry", "url", "sse"),
    [
        ({"url": URL}, URL, False),
        ({"serverUrl": f" {URL} "}, URL, False),
        ({"url": URL, "type": "streamable-http"}, URL, False),
        ({"url": URL, "transport": "SSE"}, URL, True),
        ({"url": URL + "/sse?k=${TOKEN}"}, URL + "/sse?k=k1", True),
        ({"url": URL + "/sse", "type": "http"}, URL + "/sse", False),
        ({"httpUrl": URL + "/sse"}, URL + "/sse", False),
    ],
)
def test_each_spelling_of_a_url(load, entry, url, sse):
    (server,) = load(one(**entry, headers={"Authorization": "Bearer $TOKEN"}))
    assert server.endpoint == Remote(url, {"Authorization": "Bearer k1"}, sse)
    assert "k1" not in repr(server.endpoint)


def test_values_reach_the_child_as_they_were_meant(load, tmp_path):
    args = ["a // b", "/* c */", '",]', 8080, "~/x", "${workspaceFolder}", "Key:${OWN}", "$1"]
    env = {"OWN": "pa$SWORD", "PORT": 1, "DEBUG": True}
    (server,) = load(one(command="/my apps/run", args=args, env=env))
    assert server.endpoint == Child(
        "/my apps/run",
        [*args[:3], "8080", os.path.expanduser("~/x"), str(tmp_path), *args[-2:]],
        {"OWN": "pa$SWORD", "PORT": "1", "DEBUG": "true"},
        None,
    )


@pytest.mark.parametrize(
    ("entry", "field", "value"),
    [
        ({"safe": ["read"], "autoApprove": []}, "safe", ["read"]),
        ({"autoApprove": ["read"]}, "safe", ["read"]),
        ({"alwaysAllow": ["read"]}, "safe", ["read"]),
        ({"trust": True}, "safe", ["*"]),
        ({"trust": False}, "safe", []),
        ({"includeTools": ["read"]}, "include", ["read"]),
        ({"tools": []}, "include", []),
        ({"disabledTools": ["wipe"]}, "exclude", ["wipe"]),
        ({"enabledTools": ["read"]}, "include", ["read"]),
        ({"enabled_tools": ["read"]}, "include", ["read"]),
        ({"allowedTools": ["read"]}, "include", ["read"]),
        ({"allowedTools": ["read"]}, "safe", []),
        ({"allow-tools": []}, "include", []),
        ({"blockedTools": ["wipe"]}, "exclude", ["wipe"]),
        ({"disabled_tools": ["wipe"]}, "exclude", ["wipe"]),
        ({"disallowedTools": ["wipe"]}, "exclude", ["wipe"]),
        ({"deniedTools": ["wipe"]}, "exclude", ["wipe"]),
        ({"timeoutSeconds": 5}, "timeout", 5),
        ({"connectWaitSeconds": 0.5}, "connect_wait", 0.5),
    ],
)
def test_settings(load, entry, field, value):
    assert getattr(load(one(**FILES, **entry))[0], field) == value


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("// nothing yet\n", "lists no servers"),
        ('/* a\nb */ {\n"mcpServers": {"s": {"command": "C:\\Users"}}}', "line 3"),
        (json.dumps(one(**FILES)).encode("utf-16"), "Save it as UTF-8"),
        ([], "lists no servers"),
        ({"mcpServers": {}}, "lists no servers"),
        ({"mcpServers": {"a": FILES}, "servers": {"b": FILES}}, "both mcpServers and servers"),
        ({"mcpServers": {"s": "npx"}}, "'s': expected an object"),
        (one(args=["x"]), "'s': it needs a command or a url"),
        (one(command="x", url=URL), "not both"),
        (one(command="x", arg=["y"]), "Did you mean 'args'"),
        (one(command="x", excludedTools=["y"]), "Did you mean 'excludeTools'"),
        (one(command="x", toolFilter={"deny": ["y"]}), "toolFilter is not read.*excludeTools"),
        (one(command="x", denylist=["y"]), "denylist is not read"),
        (one(command="x", options={"tools": {"allow": ["y"]}}), "options.tools is not read"),
        (one(command="x", args="-y files"), "args must be a list"),
        (one(command="x", env={"A": {}}), "each item of env must be text"),
        (one(command="x 'y"), "quote"),
        (one(command="x", env={"A": "${UNSET}"}), "env uses the environment variable UNSET"),
        (one(command="x", env={"A": "${input:key}"}), "only the editor can fill in"),
        (one(command="x", envFile=".env"), "envFile is not read"),
        (one(command="x", safe="read"), "safe must be a list"),
        (one(command="x", trust="false"), "trust must be true or false"),
        (one(command="x", safe=["a"], autoApprove=["b"]), "safe and autoApprove disagree"),
        (one(command="x", timeoutSeconds="5"), "timeoutSeconds must be a number"),
        (one(url="localhost:3000/mcp"), "url must start with http"),
        (one(url=URL, type="websocket"), "type is stdio, http or sse"),
        (one(url=URL, headers={"A": "sec\nret"}), "header 'A'"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(load, config, cause):
    with pytest.raises(UsageError, match=rf"mcp\.json: .*{cause}"):
        load(config)


def test_a_missing_file(tmp_path):
    with pytest.raises(UsageError, match=r"none\.json: cannot be read: No such file"):
        load_mcp_config(tmp_path / "none.json")


@pytest.mark.parametrize("field", ["safe", "include", "exclude", "args"])
def test_text_is_not_taken_for_a_list(field):
    with pytest.raises(UsageError, match="list"):
        MCPServer("s", command="x", **{field: "read*"})


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "x", "env": {"A": "${UNSET}"}}, "UNSET, which is not set"),
        ({"url": URL, "type": "websocket"}, "type is stdio, http or sse"),
        ("npx", "expected an object"),
    ],
)
def test_an_entry_that_cannot_be_used_is_left_out_with_its_cause(load, entry, cause):
    with capture_logs() as logs:
        servers = load({"mcpServers": {"bad": entry, "good": FILES}})
    assert [server.name for server in servers] == ["good"]
    assert [(line["server"], cause in line["cause"]) for line in logs] == [("bad", True)]
