"""Ollama's `options`, `format` and `think`, as generation settings."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tiller.api.bodies import Body
from tiller.api.ignored_items import IgnoredItems, unsupported
from tiller.api.llama_fields import UNSUPPORTED, check_other_fields
from tiller.api.ollama.envelope import KeepAliveBody
from tiller.api.request_limits import check_lengths
from tiller.api.response_fields import Json
from tiller.api.service import Service
from tiller.protocol.fields import without_nulls
from tiller.settings import SettingError, request_schema

# Ollama loads a model again for these. Here the operator's flags decide, for all clients at once.
LOAD_OPTIONS = frozenset(
    {
        *("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "draft_num_predict"),
        *("use_mmap", "use_mlock", "numa", "low_vram", "f16_kv"),
        *("logits_all", "vocab_only", "embedding_only"),
    }
)
_SETTING_NAMES = {"num_predict": "n_predict", "penalize_newline": "penalize_nl"}
_ONLY_TEXT = unsupported("Tiller writes only text")


def _whole(value: Any) -> Any:
    """Go reads every JSON number as a float, so Ollama takes 40.0 for 40."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, BeforeValidator(_whole)]


class Options(Body, extra="allow"):
    """Ollama's options, and any of Tiller's generation settings."""

    num_ctx: Whole | None = Field(default=None, description="Without effect: see --ctx-size.")
    num_predict: Whole | None = None
    num_keep: Annotated[Whole, Field(ge=-1)] | None = None
    penalize_newline: bool | None = None
    seed: Whole | None = None
    top_k: Whole | None = None
    repeat_last_n: Whole | None = None
    mirostat: Whole | None = None


def note_load_options(options: Json, n_ctx: int, ignored: IgnoredItems) -> None:
    for name in sorted(LOAD_OPTIONS.intersection(options)):
        if name != "num_ctx":
            ignored.add(f"options.{name}", name, "the server's flags decide how a model is loaded")
        elif options[name] != n_ctx:
            ignored.add("options.num_ctx", name, f"the context has {n_ctx} tokens; see --ctx-size")


class ReplyBody(KeepAliveBody):
    """The fields that /api/chat and /api/generate share."""

    takes_settings = True

    stream: bool = Field(default=True, description="Answer with one JSON object on each line.")
    options: Options = Options()
    num_predict: Whole | None = Field(default=None, description="As in `options`, which wins.")
    format: Literal["", "json"] | dict[str, Any] = Field(default="", description="Or a schema.")
    think: bool | Literal["low", "medium", "high", "max"] | None = None
    truncate: bool = Field(default=True, description="Drop old turns from a full context.")
    shift: bool = Field(default=False, description="Shift a raw prompt's full context.")
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=20)
    chat_template_kwargs: dict[str, Any] = Field(default={}, description="Template variables.")
    debug_render_only: Annotated[bool, unsupported("use /apply-template")] = Field(
        default=False, alias="_debug_render_only"
    )
    width: Annotated[Any, _ONLY_TEXT] = None
    height: Annotated[Any, _ONLY_TEXT] = None
    steps: Annotated[Any, _ONLY_TEXT] = None

    @property
    def is_raw(self) -> bool:
        """Whether the prompt goes to the model without a chat template."""
        return False

    def as_settings(self, service: Service, fields: Json, ignored: IgnoredItems) -> Json:
        """The request's generation settings. `fields` is the whole body, which may hold some."""
        options = without_nulls(dict(self.options))
        check_lengths(options)
        self.check_size(options)
        own = LOAD_OPTIONS.union(Options.model_fields)
        check_other_fields(options, own)
        note_load_options(options, service.engine.n_ctx, ignored)
        declared = {"_debug_render_only", *type(self).model_fields}
        for prefix, sent, known in (("", fields, declared), ("options.", options, own)):
            for name in without_nulls(sent):
                if not (name in known or name in _setting_names() or name in UNSUPPORTED):
                    ignored.add(prefix + name[:64], name, "Tiller has no such setting")
        given: Json = without_nulls(fields | {"num_predict": self.num_predict}) | options
        settings = given | {new: given[old] for old, new in _SETTING_NAMES.items() if old in given}
        if "num_predict" in given:
            settings["n_predict"] = max(given["num_predict"], -1)  # -2 fills the context.
        own_fields = self._thinking() | self._constraint() | self._shifting(ignored)
        return settings | own_fields | self._logprobs() | {"stream": self.stream}

    def _thinking(self) -> Json:
        if self.think is None:
            return {}
        effort = {"reasoning_effort": self.think} if isinstance(self.think, str) else {}
        return {"reasoning_mode": "on" if self.think else "off", **effort}

    def _constraint(self) -> Json:
        if self.format == "":
            return {}
        return {"json_schema": {"type": "object"} if self.format == "json" else self.format}

    def _shifting(self, ignored: IgnoredItems) -> Json:
        keep = self.options.num_keep
        if self.shift and self.truncate and self.is_raw:
            return {"context_shift": True, **without_nulls({"n_keep": keep})}
        reason = "only a raw prompt with `shift` and `truncate` shifts its context"
        if self.shift:
            ignored.add("shift", "shift", reason)
        if keep is not None:
            ignored.add("options.num_keep", "num_keep", reason)
        return {}

    def _logprobs(self) -> Json:
        if self.top_logprobs and not self.logprobs:
            raise SettingError("top_logprobs", "needs logprobs to be true")
        if not self.logprobs:
            return {}
        return {"n_probs": max(self.top_logprobs, 1), "post_sampling_probs": False}


@cache
def _setting_names() -> frozenset[str]:
    return frozenset(request_schema()["properties"])
