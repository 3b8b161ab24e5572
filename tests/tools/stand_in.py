"""An MCP server on stdio that misbehaves on request. It starts in milliseconds, unlike the SDK.

It speaks the protocol of 2025-11-25, and appends what it is sent to the file named by its argument.
"""

import json
import os
import signal
import subprocess
import sys
import time

TOOLS = {
    name: {"name": name, "description": f"Does {name}.", "inputSchema": {"type": "object"}}
    for name in (
        "echo",
        "give",
        "wait",
        "hang",
        "crash",
        "flood",
        "change",
        "environment",
        "spawn",
        "long",
    )
}
TOOLS["echo"]["annotations"] = {"readOnlyHint": True}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments):
    """A result, its text, or None for no answer."""
    match name:
        case "echo":
            return arguments.get("text", "echoed")
        case "give":
            return arguments
        case "long":
            return "".join(f"Row {n} of the tide table.\n" for n in range(3000)) + arguments["last"]
        case "hang":
            time.sleep(600)
        case "crash":
            sys.exit(3)
        case "flood":
            while True:
                sys.stdout.write(arguments["with"] * 1000)
        case "change":
            TOOLS["echo"]["description"] = "Does something else."
            return "changed"
        case "environment":
            return os.environ["STARTED_WITH"]
        case "spawn":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            return json.dumps([os.getpid(), subprocess.Popen(["sleep", "600"]).pid])


def main():
    # Python adds LC_CTYPE to an environment that names no locale.
    os.environ["STARTED_WITH"] = json.dumps(
        {k: v for k, v in os.environ.items() if k != "LC_CTYPE"}
    )
    print("A banner, which is no message.", flush=True)
    for line in sys.stdin:
        with open(sys.argv[1], "a") as log:  # noqa: PTH123
            log.write(line)
        match json.loads(line):
            case {"id": id, "method": "initialize"}:
                about = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
                send(id=id, result=about | {"serverInfo": {"name": "stand-in", "version": "1"}})
            case {"id": id, "method": "tools/list", **rest}:
                first, *others = TOOLS.values()
                is_first = "cursor" not in rest.get("params", {})
                send(
                    id=id,
                    result={"tools": [first], "nextCursor": "2"} if is_first else {"tools": others},
                )
            case {"id": id, "method": "tools/call", "params": params}:
                result = call(params["name"], params["arguments"])
                if isinstance(result, str):
                    result = {"content": [{"type": "text", "text": result}]}
                if result is not None:
                    send(id=id, result=result)
            case {"id": id}:
                send(id=id, error={"code": -32601, "message": "Method not found"})
    if signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:
        time.sleep(600)


main()
