"""Calls the reference servers through the chat, over stdio and HTTP, with a scripted model.

python -m bench.mcp.compatibility
"""

import re
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from bench.mcp.servers import declaration, make_repository
from tests.support.servers import Server, clean_environment, free_port, wait_until
from tests.support.tiny_models import write_tiny_model
from tests.tools.support import ToolChat
from tests.web.scripted import ChatServer, ScriptedBackend
from tiller.tools.config import read_servers

CONTEXT = 65536
# The reference server takes no address, and would listen on every interface.
LOOPBACK_ONLY = """
const { Server } = require("net"), { listen } = Server.prototype;
Server.prototype.listen = function (port, done) {
  return listen.call(this, port, "127.0.0.1", done);
};
"""


def cases(repository: str) -> list[tuple[str, dict[str, object], str]]:
    """A tool, its arguments, and a pattern for what the model then reads."""
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    everything = [
        ("get-sum", {"a": 2, "b": 40}, "42"),
        ("echo", {"message": "<b>é😀</b>"}, "<b>é😀</b>"),
        ("echo", {"message": "tide " * 3000}, r"\(Shortened: "),
        ("get-sum", {"a": "two"}, "^Error: "),
        ("get-tiny-image", {}, r"\(Picture: .*\.png\)"),
        ("get-resource-links", {"count": 1}, r"\(Link: "),
        ("get-resource-reference", {}, "plaintext resource"),
        ("get-structured-content", {"location": "Chicago"}, "temperature"),
        ("trigger-long-running-operation", {"duration": 1, "steps": 2}, "completed"),
    ]
    return [
        ("time_convert_time", noon, "T21:00"),
        ("time_get_current_time", {"timezone": "Atlantis"}, "^Error: "),
        ("git_git_log", {"repo_path": repository}, "Chart the lighthouse"),
        ("git_git_diff_unstaged", {"repo_path": repository}, "berth 59"),
        *((f"{s}_{name}", *rest) for s in ("everything", "http") for name, *rest in everything),
        ("http_trigger-long-running-operation", {"duration": 60}, "did not answer within 10 s"),
        ("http_get-sum", {"a": 1, "b": 2}, "is 3"),
    ]


def main() -> None:
    with ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        (preload := folder / "loopback.cjs").write_text(LOOPBACK_ONLY)
        remote = subprocess.Popen(
            ["mcp-server-everything", "streamableHttp"],
            env={
                "PATH": clean_environment()["PATH"],
                "PORT": str(port),
                "NODE_OPTIONS": f"-r {preload}",
            },
            stdout=subprocess.DEVNULL,
        )
        stack.enter_context(remote)
        stack.callback(remote.kill)
        model = write_tiny_model(folder / "tiny.gguf", context_length=CONTEXT)
        real = stack.enter_context(Server("backend", "-m", model, "-c", CONTEXT))
        backend = stack.enter_context(closing(ScriptedBackend(real.url)))
        repository = make_repository(folder / "harbour")
        http = {"url": f"http://127.0.0.1:{port}/mcp", "timeout_ms": 10_000}
        servers = read_servers(declaration(repository, http=http))
        site = stack.enter_context(closing(ChatServer(backend.url, folder, mcp_servers=servers)))
        wait_until(
            lambda: site.client.act("/ui/tool-servers/http/start").text.count(">Ready<") == 4,
            "all are ready",
            150,
        )
        right = 0
        for tool, arguments, pattern in (tried := cases(str(repository))):
            chat = ToolChat(site.client, backend, server_tools=tool.partition("_")[0])
            text = chat.run(tool, arguments)
            right += bool(found := re.search(pattern, text))
            print("right" if found else "WRONG", tool, repr(text[-100:]), flush=True)
        print(f"{right} of {len(tried)}")


if __name__ == "__main__":
    main()
