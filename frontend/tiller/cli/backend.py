"""`tiller backend`, and the API half of `tiller serve`."""

import atexit
import logging
import os
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any

import click
from starlette.types import ASGIApp, Receive, Scope, Send

from tiller.api import ApiOptions, create_app
from tiller.cli.cache_flags import cache_disk_path
from tiller.cli.model_flags import MODEL_FLAGS, embeds, engine_options
from tiller.cli.network import SERVER_FLAGS, ListenOptions
from tiller.cli.parsing import (
    Command,
    Flag,
    Flags,
    as_cli_error,
    comma_list,
    exclusive_values,
    file_text,
    json_object,
)
from tiller.cli.preset_file import system_prompt
from tiller.cli.router import RouterRunner
from tiller.cli.router_flags import ROUTER_FLAGS, admins, wants_router
from tiller.cli.server import Server
from tiller.cli.setting_flags import default_settings, flag_error, setting_flags
from tiller.cli.speculation_flags import log_unused_drafts
from tiller.engine import Embedder, Engine, EngineOptions
from tiller.guards import KeyRing
from tiller.llama import LlamaError
from tiller.prompts import PromptService
from tiller.protocol.devices import DeviceUse
from tiller.settings import SettingError

logger = logging.getLogger(__name__)

OnReady = Callable[[list[DeviceUse]], None]

_api = partial(Flag, "API")
_template = partial(Flag, "Chat template")

_API_FLAGS = [
    Flag(
        "Access",
        "--cors-origins",
        "Web pages that may call the API, besides those on localhost. * is any.",
        multiple=True,
        metavar="ORIGIN,...",
        env=True,
    ),
    _api("-a --alias", "The model's name in API responses.", metavar="NAME", env=True),
    _api("--metrics", "Serve /metrics.", is_flag=True, envvar="LLAMA_ARG_ENDPOINT_METRICS"),
    _api("--slots/--no-slots", "Serve /slots.", default=True, envvar="LLAMA_ARG_ENDPOINT_SLOTS"),
    _api(
        "--spm-infill",
        "Put the suffix before the prefix in a fill-in-the-middle prompt, as some models prefer.",
        is_flag=True,
    ),
    _api("--user-name", "user_name in /props.", default="", metavar="NAME"),
    _api("--assistant-name", "assistant_name in /props.", default="", metavar="NAME"),
    _template(
        "-sys --system-prompt",
        "A system prompt that goes before each conversation's own.",
        metavar="TEXT",
    ),
    _template(
        "-sysf --system-prompt-file",
        "Read --system-prompt from a file.",
        type=file_text,
        metavar="FILE",
    ),
    _template(
        "--chat-template",
        "A built-in template's name, or Jinja source, in place of the model's own.",
        metavar="NAME|JINJA",
        env=True,
    ),
    _template(
        "--chat-template-file",
        "Read --chat-template from a file.",
        type=file_text,
        metavar="FILE",
        env=True,
    ),
    _template(
        "--chat-template-kwargs",
        "Extra variables for the chat template.",
        type=json_object,
        metavar="JSON",
        env=True,
    ),
    _template(
        "--reasoning-format",
        "none leaves a model's thinking in the reply; the others move it to reasoning_content.",
        default="auto",
        type=click.Choice(["auto", "deepseek", "none"]),
        envvar="LLAMA_ARG_THINK",
    ),
    _template(
        "--reasoning-preserve/--no-reasoning-preserve",
        "Show the model its earlier thoughts, in templates that offer the choice.",
        default=None,
        env=True,
    ),
]
BACKEND_FLAGS: list[click.Parameter] = [
    *MODEL_FLAGS,
    *ROUTER_FLAGS,
    *SERVER_FLAGS,
    *_API_FLAGS,
    *setting_flags(),
]


class BackendRunner:
    """The API, which answers 503 until its model has loaded in the background."""

    def __init__(self, flags: Flags, listen: ListenOptions, keys: KeyRing) -> None:
        self._flags = flags
        self._listen = listen
        self._options = _api_options(flags, keys)
        self._engine: Future[Engine | Embedder] = Future()
        self._api = create_app(self._engine, self._options)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._api({**scope, "root_path": self._listen.prefix}, receive, send)

    def run(self, app: ASGIApp, name: str, ready: OnReady | None = None) -> None:
        """Fetch the model, then serve `app`, which is or contains this backend.

        Once the model has loaded, call `ready`, or else announce the server under `name`.
        """
        log_unused_drafts(self._flags)
        options = engine_options(self._flags)
        server = Server(app, self._listen)
        ready = ready or partial(server.announce_model, name, options.model.path)
        threading.Thread(target=self._load, args=(options, server, ready), daemon=True).start()
        server.run_until_stopped()
        if not self._engine.done():
            # Loading cannot be interrupted, and a normal exit would free memory under it.
            os._exit(0)
        try:
            with as_cli_error(LlamaError):
                self._engine.result().close()
        except SettingError as error:
            raise flag_error(error) from error
        atexit.register(_free_weights, self._engine.result())

    def close_engine(self) -> None:
        """End the loaded engine, which first writes its prompt cache."""
        self._engine.result().close()

    def _load(self, options: EngineOptions, server: Server, ready: OnReady) -> None:
        engine: Engine | Embedder | None = None
        flags = self._flags
        try:
            if embeds(flags):
                engine = Embedder(options, "rank" if flags["reranking"] else flags["pooling"])
            else:
                engine = Engine(options)
                engine.check(self._options.defaults)
                self._try_template(engine)
        except Exception as error:
            if engine:
                engine.close()
                engine.model.close()
            self._engine.set_exception(error)
            server.should_exit = True
        else:
            self._engine.set_result(engine)
            ready(engine.devices)

    def _try_template(self, engine: Engine) -> None:
        """Warn of a broken chat template. The completion routes and other templates still work."""
        given = self._options.chat_template
        with closing(
            PromptService(engine.vocabulary, given or engine.model.chat_template)
        ) as prompts:
            fault = prompts.template_error(self._options.chat_template_kwargs)
        if fault:
            whose = "the template that was given" if given else "the model's own template"
            logger.warning("Chats will not work with %s; see --chat-template. %s", whose, fault)


def _free_weights(engine: Engine | Embedder) -> None:
    """At a normal exit, llama.cpp's Metal backend aborts if any of its buffers is left."""
    others = set(threading.enumerate()) - {threading.current_thread()}
    if any(not isinstance(thread, threading.Timer) for thread in others):
        # Another thread may be using the weights, so exit without llama.cpp's clean-up.
        os._exit(0)
    engine.model.close()


def _template_variables(flags: Flags) -> dict[str, Any]:
    given: dict[str, Any] = flags["chat_template_kwargs"] or {}
    if (keep := flags["reasoning_preserve"]) is None:
        keep = given.get("preserve_reasoning")
    if not isinstance(keep, bool):
        return given
    # Each model family has its own variable for this.
    dropping = ("clear_thinking", "truncate_history_thinking", "drop_thinking")
    return {"preserve_thinking": keep, **dict.fromkeys(dropping, not keep), **given}


def _api_options(flags: Flags, keys: KeyRing) -> ApiOptions:
    template, template_from_file = exclusive_values(flags, "chat_template", "chat_template_file")
    return ApiOptions(
        defaults=default_settings(flags),
        alias=flags["alias"],
        system_prompt=system_prompt(flags),
        keys=keys,
        admins=admins(flags),
        cors_origins=comma_list(flags["cors_origins"]),
        chat_template=template or template_from_file,
        chat_template_kwargs=_template_variables(flags),
        reasoning_format="none" if flags["reasoning_format"] == "none" else "auto",
        user_name=flags["user_name"],
        assistant_name=flags["assistant_name"],
        slots=flags["slots"],
        slot_save_path=flags["slot_save_path"],
        cache_disk_path=cache_disk_path(flags),
        metrics=flags["metrics"],
        verbose=flags["verbose"],
        infill_size=flags["batch_size"],
        spm_infill=flags["spm_infill"],
    )


def create_backend(
    flags: Flags, listen: ListenOptions, keys: KeyRing, managers: Collection[str]
) -> BackendRunner | RouterRunner:
    if wants_router(flags):
        # A bad flag ends the command, rather than each model in its turn.
        _api_options(flags, keys)
        return RouterRunner(flags, listen, keys, managers)
    return BackendRunner(flags, listen, keys)


def run_backend(flags: Flags) -> None:
    """Serve the API alone. It holds nothing but caches, so run as many as you need."""
    listen = ListenOptions(flags)
    backend = create_backend(flags, listen, listen.keys, admins(flags))
    backend.run(backend, "Tiller's API")


command = Command(run_backend, BACKEND_FLAGS)
