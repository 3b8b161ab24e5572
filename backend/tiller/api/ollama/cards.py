"""A model as /api/tags, /api/show and /api/ps describe it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from tiller.api.errors import ApiError
from tiller.api.ollama.envelope import tagged, timestamp
from tiller.api.response_fields import Json
from tiller.parts import can_think
from tiller.prompts.templates import model_template
from tiller.protocol.devices import CPU, DeviceUse
from tiller.weights.errors import WeightsError
from tiller.weights.header import GgufContents, read_contents

# Ollama's clients show an expiry that is decades away as "forever". This is the year 2200.
NEVER = 7_258_118_400.0
# Continue sends a `suffix` only if the template names this variable. To Jinja it is a comment.
_SUFFIX_HINT = "{# .Suffix #}"


@dataclass(frozen=True)
class ModelCard:
    """Its descriptions read the model's file, so make them in a worker thread."""

    name: str
    path: Path | None
    """None for a model that is downloaded on first use."""
    purpose: str
    has_vision: bool = False
    template: str | None = None
    """Jinja source or a built-in's name, in place of the file's own template."""
    system_prompt: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    base: str = ""
    n_ctx: int = 0
    """0 if it is chosen when the model loads."""
    devices: Sequence[DeviceUse] = ()
    """Empty unless the model is loaded."""
    expires_at: float = NEVER

    def listed(self) -> Json:
        file = self._file
        # Hashing the weights would take minutes. This too changes whenever the model does.
        identity = (self.name, file.size, file.modified_at, self.system_prompt, self.settings)
        return {
            "name": tagged(self.name),
            "model": tagged(self.name),
            "modified_at": timestamp(file.modified_at),
            "size": file.size,
            "digest": sha256(repr(identity).encode()).hexdigest(),
            "details": self._details(),
            "capabilities": self._capabilities(),
        }

    def running(self) -> Json:
        return self.listed() | {
            "size": sum(device.total for device in self.devices),
            "size_vram": sum(device.total for device in self.devices if device.name != CPU),
            "expires_at": timestamp(self.expires_at),
            "context_length": self.n_ctx,
        }

    def shown(self) -> Json:
        file, capabilities = self._file, self._capabilities()
        template = self._template() if self.purpose == "completion" else ""
        info = {
            key: value
            for key, value in file.metadata.items()
            if not key.startswith("tokenizer.chat_template")
        }
        return {
            "license": str(file.metadata.get("general.license", "")),
            "modelfile": "",
            "parameters": self._parameters(),
            "template": template + _SUFFIX_HINT * ("insert" in capabilities),
            "system": self.system_prompt,
            "details": self._details(),
            "model_info": info | {"general.parameter_count": file.n_params},
            "capabilities": capabilities,
            "modified_at": timestamp(file.modified_at),
        }

    @cached_property
    def _file(self) -> GgufContents:
        try:
            return read_contents(self.path) if self.path else GgufContents()
        except WeightsError as error:
            raise ApiError(500, str(error)) from None

    def _template(self) -> str:
        source = self.template or str(self._file.metadata.get("tokenizer.chat_template", ""))
        return model_template(source, []).definition.source

    def _capabilities(self) -> list[str]:
        if self.purpose != "completion":
            return [self.purpose]
        # A template without tools gets Tiller's generic format for them.
        has = {
            "thinking": can_think(self._template()),
            "vision": self.has_vision,
            "insert": self._file.has_fim_tokens,
        }
        return ["completion", "tools", *filter(has.get, has)]

    def _details(self) -> Json:
        metadata = self._file.metadata
        family = str(metadata.get("general.architecture", ""))
        return {
            "parent_model": self.base and tagged(self.base),
            "format": "gguf",
            "family": family,
            "families": [family],
            "parameter_size": _short_count(self._file.n_params),
            "quantization_level": self._file.quantisation,
            "context_length": metadata.get(f"{family}.context_length", 0),
            "embedding_length": metadata.get(f"{family}.embedding_length", 0),
        }

    def _parameters(self) -> str:
        """A line for each setting, and for each entry of a list, as a Modelfile has them."""
        settings = ({"num_ctx": self.n_ctx} if self.n_ctx else {}) | dict(self.settings)
        return "\n".join(
            f"{'num_predict' if name == 'n_predict' else name:<30} "
            + json.dumps(entry, ensure_ascii=False)
            for name, value in settings.items()
            for entry in (value if isinstance(value, list) else [value])
        )


def _short_count(count: int) -> str:
    if count >= 10**9:
        return f"{count / 10**9:.1f}B"
    return f"{count / 10**6:.2f}M" if count >= 10**6 else f"{count / 1000:.0f}K"
