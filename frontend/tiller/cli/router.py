"""Serving several models: the router in this process, and a child for each model."""

import asyncio
import sys
from collections.abc import Collection
from copy import copy
from functools import partial

import click
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiller.api.errors import ApiError
from tiller.cli.cache_flags import cache_disk_path
from tiller.cli.model_flags import embeds, engine_options, model_path, projector_path
from tiller.cli.network import ListenOptions
from tiller.cli.parsing import Command, Flags, as_cli_error, comma_list
from tiller.cli.preset_file import read_sections
from tiller.cli.router_flags import (
    FlagArguments,
    command_line_arguments,
    environment_arguments,
    has_one_model,
)
from tiller.cli.server import Server
from tiller.cli.speculation_flags import draft_path
from tiller.engine.estimator import ServerOptions
from tiller.guards import KeyRing
from tiller.guards.limits import MIB
from tiller.llama.embeddings import Pooling
from tiller.router.app import Router
from tiller.router.options import RouterOptions
from tiller.weights.errors import WeightsError
from tiller.weights.files import cache_folder
from tiller.weights.hub import local_model

_MODEL_SPECIFIC_FLAGS = (
    *("mmproj", "lora", "lora_scaled", "lora_init_without_apply"),
    *("control_vector", "control_vector_scaled", "control_vector_layer_range"),
    *("spec_draft_model", "spec_draft_hf"),
)


class RouterRunner:
    """Runs the router, with the same interface as `BackendRunner`."""

    def __init__(
        self, flags: Flags, listen: ListenOptions, keys: KeyRing, admins: Collection[str]
    ) -> None:
        self._flags = flags
        self._listen = listen
        ctx = click.get_current_context()
        given, preset = command_line_arguments(ctx), flags["models_preset"]
        variables = environment_arguments(ctx, given)
        if (folder := flags["models_dir"]) and not folder.is_dir():
            raise click.UsageError(f"Invalid value for --models-dir: {folder} is not a folder.")
        has_one = flags["model"] or flags["hf_repo"] or flags["hf_file"]
        self._has_default = has_one or not (folder or preset)
        self._default_flags: FlagArguments = {}
        if self._has_default:
            for words in (variables, given):
                self._default_flags |= {
                    n: words.pop(n) for n in _MODEL_SPECIFIC_FLAGS if n in words
                }
        if has_one_model(flags) and flags["alias"]:
            self._default_flags["alias"] = ("--alias", flags["alias"])
        # A backend has no data folder, and the backends of one machine share the cache folder.
        home = flags.get("data_dir") or cache_folder()
        self._options = partial(
            RouterOptions,
            [sys.executable, "-P", "-m", "tiller.cli.child"],
            partial(_server_options, ctx.command.params),
            home / ("published" if flags.get("data_dir") else ".published"),
            default_aliases=tuple(comma_list([flags["alias"] or ""])),
            sole=has_one_model(flags),
            folder=folder and folder.absolute(),
            read_sections=partial(read_sections, preset, ctx.command.params, given)
            if preset
            else dict,
            flags=given,
            variables=variables,
            max_loaded=flags["models_max"],
            memory_margin=flags["models_memory_margin"] * MIB,
            autoload=flags["models_autoload"],
            offline=flags["offline"],
            cache_disk_path=cache_disk_path(flags),
            keys=keys,
            admins=admins,
            cors_origins=comma_list(flags["cors_origins"]),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router({**scope, "root_path": self._listen.prefix}, receive, send)

    def run(self, app: ASGIApp, name: str) -> None:
        """Fetch the default model, then serve `app`, which is or contains this router."""
        with as_cli_error(WeightsError, ValueError):
            default = model_path(self._flags).absolute() if self._has_default else None
            if default and (projector := projector_path(self._flags, default)):
                self._default_flags["mmproj"] = ("--mmproj", str(projector))
            if default and (draft := draft_path(self._flags)):
                self._default_flags.pop("spec_draft_hf", None)
                self._default_flags["spec_draft_model"] = ("--spec-draft-model", str(draft))
            options = self._options(default=default, default_flags=self._default_flags)
            self._router = router = Router(options)
        starting: list[asyncio.Task[None]] = []
        failures: list[ApiError] = []

        async def start() -> None:
            try:
                await router.start()
            except ApiError as error:
                failures.append(error)
                server.should_exit = True
                return
            if default:
                server.announce_model(name, default, await router.default_devices())
            else:
                server.announce(name)

        async def with_router(scope: Scope, receive: Receive, send: Send) -> None:
            async def send_with_lifespan(message: Message) -> None:
                if message["type"] == "lifespan.startup.complete":
                    starting.append(asyncio.create_task(start()))
                elif message["type"] == "lifespan.shutdown.complete":
                    starting[0].cancel()
                    await router.close()
                await send(message)

            await app(scope, receive, send_with_lifespan if scope["type"] == "lifespan" else send)

        server = Server(with_router, self._listen)
        server.run_until_stopped()
        if failures:
            raise click.ClickException(str(failures[0]))


def _server_options(params: list[click.Parameter], arguments: list[str]) -> ServerOptions | None:
    params = [copy(param) for param in params if param.name != "version"]
    for param in params:
        # A child gets the environment's flags among its arguments.
        param.envvar = None
    try:
        with Command(print, params).make_context("tiller backend", arguments) as ctx:
            flags = ctx.params
            if repo := flags["spec_draft_hf"]:
                # The router must not wait for a download: the model's own process makes it.
                flags |= {"spec_draft_hf": None, "spec_draft_model": local_model(repo)}
            pooling: Pooling | None = "rank" if flags["reranking"] else flags["pooling"]
            return ServerOptions(engine_options(flags), embeds(flags), pooling)
    except click.ClickException:
        return None
