"""A small Llama checkpoint as transformers saves one, and a stand-in for the hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np

from tests.support.servers import clean_environment

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 32,
    "intermediate_size": 48,
    "max_position_embeddings": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 1,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5000,
    "vocab_size": 6,
    "eos_token_id": 3,
}
TOKENIZER = {
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
    "added_tokens": [
        {"id": 3, "content": "<|end|>", "special": True},
        {"id": 4, "content": "<think>", "special": False},
    ],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
}
SMOLLM3 = {
    "architectures": ["SmolLM3ForCausalLM"],
    "num_hidden_layers": 4,
    "no_rope_layers": [1, 1, 1, 0],
    "bos_token_id": 5,
}
LLAMA_3_TOKENIZER = {
    "model": TOKENIZER["model"] | {"ignore_merges": True},
    "pre_tokenizer": {
        "type": "Sequence",
        "pretokenizers": [
            {
                "type": "Split",
                "pattern": {
                    "Regex": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
                    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
                },
                "behavior": "Isolated",
                "invert": False,
            },
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ],
    },
}
SHAPES = {
    "model.embed_tokens.weight": (6, 32),
    "model.norm.weight": (32,),
    "model.layers.0.self_attn.k_proj.weight": (16, 32),
    "model.layers.0.mlp.down_proj.weight": (32, 48),
}


def write_checkpoint(folder, config=None, tokenizer=None, shapes=SHAPES):
    """Write the files, and return the weights."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | (config or {})))
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER | (tokenizer or {})))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ messages }}"}))
    random = np.random.default_rng(0)
    weights = {name: random.random(shape, np.float32) - 0.5 for name, shape in shapes.items()}
    header, offset = {}, 0
    for name, values in weights.items():
        span = [offset, offset := offset + values.nbytes]
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": span}
    encoded = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for values in weights.values():
            values.tofile(file)
    return weights


class Hub(ThreadingHTTPServer):
    """Serves `repos`, {name: {file: bytes}}, on loopback, with the hub's own routes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.downloads = []
        # The byte at which each download began, and tags that replace those of files.
        self.starts = []
        self.etags = {}
        # The status that a route, "tree", "resolve" or "" (search), gives in place of its work.
        self.failures = {}
        self.refusals = 0
        # Half of this file is sent, and the rest only once `resume` is set.
        self.stalled_file = None
        self.stalled = threading.Event()
        self.resume = threading.Event()
        # The connection is dropped after half of this file, as often as it is asked for.
        self.broken_file = None
        self.commit = "c" * 40
        # For a gated repository, the token of the one person who has accepted its terms.
        self.gates = {}
        # What a search says of a repository, and sizes to list in place of those of files.
        self.details = {}
        self.sizes = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def client_environment(self, home):
        """For a process that knows no hub but this one, and keeps its caches under `home`."""
        others = {name: value for name, value in clean_environment().items() if name[:3] != "HF_"}
        return others | {
            "HF_ENDPOINT": self.url,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HOME": str(home),
            "NO_PROXY": "127.0.0.1",
            # They would be compiled again for each new home.
            "TILLER_KERNELS": "0",
            "XDG_CACHE_HOME": str(home),
        }

    def close(self):
        self.resume.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Tests kill their clients in mid-download."""


class _HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0].removeprefix("/api/models")
        owner, name, route, _, file = [*path.strip("/").split("/", 4), "", "", "", ""][:5]
        files = self.server.repos.get(f"{owner}/{name}")
        sent = self.headers.get("Authorization")
        if route in self.server.failures:
            self.server.refusals += 1
            self._send(self.server.failures[route], b"", {})
        elif not owner:
            self._search(parse_qs(urlsplit(self.path).query))
        elif files is None:
            self._send(401, b"", {"X-Error-Code": "RepoNotFound"})
        elif route == "tree":
            sizes = {path: self.server.sizes.get(path, len(files[path])) for path in files}
            listing = [{"type": "file", "path": p, "size": sizes[p], "oid": "0"} for p in files]
            self._send(200, json.dumps(listing).encode(), {})
        elif (token := self.server.gates.get(f"{owner}/{name}")) and sent != f"Bearer {token}":
            # Anybody may list a gated repository's files, but not read them.
            self._send(403 if sent else 401, b"", {"X-Error-Code": "GatedRepo"})
        elif file not in files:
            self._send(404, b"", {"X-Error-Code": "EntryNotFound"})
        else:
            etag = self.server.etags.get(file) or hashlib.sha1(files[file]).hexdigest()
            start = int(self.headers.get("Range", "0").removeprefix("bytes=").partition("-")[0])
            self.server.starts.append(start)
            self._send(206 if start else 200, files[file][start:], {"ETag": f'"{etag}"'}, file)

    do_HEAD = do_GET

    def _search(self, query):
        """With `expand`, the hub gives a model's id and only the fields asked for."""
        found = [
            {"id": repo, "downloads": 0, "gated": "manual" if repo in self.server.gates else False}
            | self.server.details.get(repo, {})
            for repo, files in self.server.repos.items()
            if all(word in repo.lower() for word in query["search"][0].lower().split())
            and (query.get("filter") != ["gguf"] or any(name.endswith(".gguf") for name in files))
        ]
        found.sort(key=lambda model: -model[query["sort"][0]])
        wanted = ["id", *query["expand"]]
        found = [{key: model[key] for key in wanted if key in model} for model in found]
        self._send(200, json.dumps(found[: int(query["limit"][0])]).encode(), {})

    def _send(self, status, body, headers, file=None):
        self.send_response(status)
        for name, value in {**headers, "X-Repo-Commit": self.server.commit}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "HEAD":
            return
        self.wfile.write(body[: len(body) // 2])
        if file:
            self.server.downloads.append(file)
        if file and file == self.server.stalled_file:
            self.server.stalled.set()
            self.server.resume.wait()
        if not file or file != self.server.broken_file:
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *arguments):
        pass
