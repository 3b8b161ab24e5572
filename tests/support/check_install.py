"""Check an installed Tiller: python -m tests.support.check_install PATH/TO/bin/tiller"""

import contextlib
import sys
import tempfile
from pathlib import Path

from tests.support.chatting import begin_chat, has_ended, wait_for_reply
from tests.support.servers import Server
from tests.support.tiny_models import write_tiny_model
from tiller.llama.kernels.building import is_on_by_default, usable_instruction_sets

ROOT = Path(__file__).parents[2]
STATIC = ROOT / "static"
# Where the wheel puts each folder of the checkout, under `tiller/`.
INSTALLED_AT = {
    "backend/tiller": ".",
    "frontend/tiller": ".",
    "templates": "web/templates",
    "static": "web/static",
}


def missing_files(package):
    """The checkout's modules and data files that the installed `package` folder lacks."""
    return [
        file
        for source, target in INSTALLED_AT.items()
        for file in (ROOT / source).rglob("*.*")
        if {"__pycache__", "built"}.isdisjoint((name := file.relative_to(ROOT / source)).parts)
        and not (package / target / name).exists()
    ]


def main():
    program = Path(sys.argv[1]).absolute()
    [package] = program.parents[1].glob("lib/*/site-packages/tiller")
    assert not missing_files(package), missing_files(package)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        model = write_tiny_model(Path("tiny.gguf"))
        # An empty cache, so that Tiller has to compile the kernels from its own files.
        env = {"XDG_CACHE_HOME": folder}
        with Server("serve", "-m", model, "--temp", 0, program=[program], env=env) as server:
            client = server.client
            kernels = next(iter(usable_instruction_sets()), "off") if is_on_by_default() else "off"
            assert client.get("/props").json()["build_info"].endswith(kernels), server.log
            assert "Negative prompt" in client.get("/").text, server.log
            for asset in filter(Path.is_file, STATIC.rglob("*")):
                served = client.get(f"/static/{asset.relative_to(STATIC).as_posix()}")
                assert served.content == asset.read_bytes(), asset
            steering = {"template": "alpaca", "cfg_negative_prompt": "a pirate", "cfg_scale": 2}
            chat_id = begin_chat(client, "hello", n_predict=8, **steering)
            reply = wait_for_reply(client, chat_id, has_ended)
            assert reply["status"] == "limit" and reply["content"], reply
    print(f"{program} serves the chat and answers in it.")


if __name__ == "__main__":
    main()
