"""A hand-written MCP server on stdio. Its argument is JSON with the results that it gives.

Like a server on `mcp` 1.8.1, it exits at a request that it does not know, such as the discovery
probe. A result's key is its method, and then the cursor or the tool's name if there is one.
"""

import json
import sys

results = json.loads(sys.argv[1])
results["initialize"] = {
    "protocolVersion": "2024-11-05",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "odd", "version": "1"},
} | results.get("initialize", {})

for line in sys.stdin:
    if "id" not in (request := json.loads(line)):
        continue
    if request["method"] not in ("initialize", "tools/list", "tools/call"):
        sys.exit(1)
    params = request.get("params", {})
    key = ":".join([request["method"], *(params[k] for k in ("cursor", "name") if k in params)])
    if key in results:
        reply = {"result": results[key]}
    else:
        reply = {"error": {"code": -32602, "message": "Unknown"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
