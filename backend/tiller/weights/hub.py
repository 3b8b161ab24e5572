"""Turn a name on the Hugging Face Hub into a GGUF file on disk."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

import huggingface_hub
from filelock import BaseFileLock, FileLock
from huggingface_hub import constants
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
    httpx,
    validate_repo_id,
)

from tiller.weights import hub_cache
from tiller.weights.architectures import recognise_architecture
from tiller.weights.checkpoint import read_json, weight_files
from tiller.weights.convert import POOLING_FILES, WEIGHT_TYPES, convert, scratch_paths
from tiller.weights.downloader import Downloader, DownloadProgress
from tiller.weights.errors import RepositoryUnavailable, UnsupportedModel, WeightsError
from tiller.weights.files import cache_folder, check_gguf, is_complete_gguf, shards
from tiller.weights.vocabulary import recognise_tokenizer

PREFERRED_QUANTS = ("Q4_K_M", "Q8_0")
_OPTIONAL_FILES = (
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    *POOLING_FILES,
)
# GGUF files that are no model: projectors, importance matrices, draft heads, hidden files.
_COMPANIONS = re.compile(r"^\.|mmproj|imatrix|mtp-|dflash-|eagle3-|dspark-")
_NO_HUB = "Hugging Face is offline, busy or out of reach"

logger = logging.getLogger(__name__)


class _NotDownloaded(WeightsError):
    def __init__(self, repo: str) -> None:
        super().__init__(f"{repo} has not been downloaded yet, and {_NO_HUB}.")


def fetch_model(spec: str, file: str | None = None, *, offline: bool = False) -> Path:
    """Return a GGUF for `OWNER/NAME[:QUANT]`, downloading and converting what is missing.

    A model that was downloaded before still serves when the hub no longer gives it.
    """
    repo, _, quant = spec.partition(":")
    with hub_errors_explained(repo):
        validate_repo_id(repo)
        if not file and (converted := _finished_conversion(repo, quant)):
            return converted
    try:
        with hub_errors_explained(repo):
            return _fetch(repo, quant, file, _list_files(repo, offline))
    except WeightsError as error:
        with suppress(WeightsError):
            path = _downloaded_model(repo, quant, file)
            logger.warning("%s The %s that was downloaded before is used.", error, path.name)
            return path
        raise


def local_model(spec: str) -> Path | None:
    """The GGUF that an earlier `fetch_model` left. It downloads and converts nothing."""
    repo, _, quant = spec.partition(":")
    with suppress(WeightsError), hub_errors_explained(repo):
        validate_repo_id(repo)
        return _finished_conversion(repo, quant) or _downloaded_model(repo, quant, None)
    return None


def _finished_conversion(repo: str, quant: str) -> Path | None:
    types = [quant.lower()] if quant else ["q8_0", "q4_k_m"]
    return next(filter(Path.is_file, (_conversion_path(repo, each) for each in types)), None)


def _fetch(repo: str, quant: str, file: str | None, names: list[str] | None) -> Path:
    """`names` are the repository's files, or None without the hub."""
    if names is None and (file or model_files(sorted(downloaded_ggufs(repo)))):
        return _downloaded_model(repo, quant, file)
    if names is not None and (file or model_files(names)):
        return download_gguf(Downloader(repo), file or choose_gguf(repo, names, quant))
    if names is None and quant and quant.lower() not in WEIGHT_TYPES:
        raise _NotDownloaded(f"{repo}:{quant}")
    with conversion_lock(repo):
        return converted_model(Downloader(repo), names, quant)


def download_gguf(downloader: Downloader, name: str) -> Path:
    """Download all shards of the file, and return the first."""
    if own := _own_ggufs(downloader.repo).get(shards(name)[0]):
        return own
    paths = [downloader.download(part) for part in shards(name)]
    with paths[0].open("rb") as file:
        if file.read(4) == b"GGUF":
            return paths[0]
    hub_cache.delete(paths)
    raise WeightsError(f"{name} of {downloader.repo} is not a sound GGUF file.")


def conversion_lock(repo: str) -> BaseFileLock:
    """When backends that share a cache start at once, one converts and the others wait."""
    return FileLock(cache_folder() / f"{repo}.lock")


def converted_model(downloader: Downloader, names: list[str] | None, quant: str) -> Path:
    """Download the safetensors and convert them, unless that is done. Hold `conversion_lock`."""
    repo = downloader.repo
    if (weight_type := quant.lower() or "q8_0") not in WEIGHT_TYPES:
        raise WeightsError(
            f"{repo} has no GGUF files, and Tiller converts to {', '.join(WEIGHT_TYPES)} "
            f"only, not {quant}."
        )
    if not (path := _conversion_path(repo, weight_type)).is_file():
        folder = _download_checkpoint(downloader, names)
        for scratch in scratch_paths(path):
            downloader.on_create(scratch)
        downloader.on_progress(DownloadProgress(path.name, 0, 0, converting=True))
        convert(folder, path, weight_type, name=repo.rpartition("/")[2])
    return path


def fetch_projector(spec: str, *, offline: bool = False) -> Path | None:
    """The repository's multimodal projector (mmproj), if it has one."""
    repo, name = spec.partition(":")[0], None
    try:
        with hub_errors_explained(repo):
            if name := choose_projector(_list_files(repo, offline) or []):
                return download_gguf(Downloader(repo), name)
    except WeightsError:
        # A hub that refuses to list its files must not stop a model that is on disk.
        if name and not downloaded_projector(repo):
            raise
    return downloaded_projector(repo)


def downloaded_projector(repo: str) -> Path | None:
    paths = downloaded_ggufs(repo)
    name = choose_projector(sorted(paths))
    return paths[name] if name else None


def choose_projector(names: list[str]) -> str | None:
    """Projectors are small and suffer from rounding, so one of 16 bits is preferred."""
    found = [n for n in names if n.endswith(".gguf") and "mmproj" in n.rpartition("/")[2]]
    return min(found, key=lambda name: not re.search("(?<!b)f16", name.lower()), default=None)


def fetch_checkpoint(repo: str, *, offline: bool = False) -> Path:
    """Return a folder that holds what `convert` needs of the repository."""
    with hub_errors_explained(repo):
        return _download_checkpoint(Downloader(repo), _list_files(repo, offline))


def choose_gguf(repo: str, names: list[str], quant: str, *, downloaded: bool = False) -> str:
    """Pick as llama-server does: the quantisation asked for; without one, the usual, or the first.

    `downloaded` says that `names` is only what is on disk.
    """
    models = model_files(names)
    # Bounded on both sides: Q4_K is not Q4_K_M, and F16 is not BF16.
    tags = [rf"(^|[-./]){re.escape(tag)}[.-]" for tag in ([quant] if quant else PREFERRED_QUANTS)]
    # Where llama-server would find nothing, a tag after another sign, as in m_Q8_0.gguf, will do.
    last_resort = rf"[^a-z0-9]{re.escape(quant)}[.-]" if quant else ""
    for pattern in [*tags, last_resort]:
        if match := next(filter(re.compile(pattern, re.IGNORECASE).search, models), None):
            return match
    wanted, choices = quant or "model", ", ".join(models) or "none"
    if downloaded:
        raise WeightsError(
            f"The {wanted} file of {repo} has not been downloaded yet (these have: {choices}), "
            f"and {_NO_HUB}."
        )
    raise RepositoryUnavailable(f"{repo} has no {wanted} file (it has: {choices}).")


def model_files(names: list[str]) -> list[str]:
    """The GGUF files that a model can be loaded from, in the hub's order."""
    return [
        name
        for name in names
        if name.endswith(".gguf")
        and not _COMPANIONS.search(name.rpartition("/")[2])
        and name == shards(name)[0]
    ]


def _conversion_path(repo: str, weight_type: str) -> Path:
    return cache_folder() / f"{repo}-{weight_type}.gguf"


def own_gguf_folder() -> Path:
    """Holds the GGUF files that earlier releases downloaded for a running server."""
    return cache_folder() / ".pulled"


def _own_ggufs(repo: str) -> dict[str, Path]:
    # Each has a folder named after its path on the hub, with its shards and its projector.
    folders = (own_gguf_folder() / quote(repo, safe="")).glob("*/")
    paths = {unquote(each.name): each / Path(unquote(each.name)).name for each in folders}
    return {name: path for name, path in paths.items() if path.is_file()}


def repository_files(repo: str) -> list[str]:
    if (names := _list_files(repo, offline=False)) is None:
        raise _NotDownloaded(repo)
    return names


def _list_files(repo: str, offline: bool) -> list[str] | None:
    """The repository's files, or None without the hub."""
    if not offline:
        try:
            if hub_cache.snapshots(repo) or _own_ggufs(repo):
                _check_hub(repo)
            return huggingface_hub.HfApi().list_repo_files(repo)
        except (httpx.TransportError, hub_errors.OfflineModeIsEnabled):
            pass
        except hub_errors.HfHubHTTPError as error:
            # A hub that is busy or broken says nothing about the repository.
            if error.response.status_code != 429 and not error.response.is_server_error:
                raise
    return None


def _check_hub(repo: str) -> None:
    """Ask once. A listing tries again for 23 s, which must not delay a model that is on disk."""
    url = f"{constants.ENDPOINT}/api/models/{repo}/tree/main"
    response = huggingface_hub.get_session().get(
        url, headers=build_hf_headers(), timeout=constants.HF_HUB_ETAG_TIMEOUT
    )
    hf_raise_for_status(response)


def downloaded_ggufs(repo: str) -> dict[str, Path]:
    """The complete GGUF files on disk, of any commit, by their name on the hub."""
    found = _own_ggufs(repo)
    for snapshot in hub_cache.snapshots(repo):
        for name in hub_cache.files_in(snapshot):
            if is_complete_gguf(snapshot / name):
                found.setdefault(name, snapshot / name)
    return found


def _downloaded_model(repo: str, quant: str, file: str | None) -> Path:
    paths = downloaded_ggufs(repo)
    name = shards(file)[0] if file else choose_gguf(repo, sorted(paths), quant, downloaded=True)
    if name not in paths:
        raise _NotDownloaded(f"{name} of {repo}")
    return check_gguf(paths[name])


def _download_checkpoint(downloader: Downloader, names: list[str] | None) -> Path:
    """Without the hub, or if it fails midway, a complete checkpoint on disk serves."""
    repo = downloader.repo
    if names is None:
        return _cached_checkpoint(repo)
    try:
        return _gather_checkpoint(names, downloader.download)
    except (httpx.TransportError, hub_errors.HfHubHTTPError):
        with suppress(_NotDownloaded):
            return _cached_checkpoint(repo)
        raise


def _cached_checkpoint(repo: str) -> Path:
    def stored(snapshot: Path, name: str) -> Path:
        if not (snapshot / name).is_file():
            raise _NotDownloaded(repo)
        return snapshot / name

    for snapshot in hub_cache.snapshots(repo):
        with suppress(_NotDownloaded):
            names = hub_cache.files_in(snapshot)
            return _gather_checkpoint(names, partial(stored, snapshot), offline=True)
    raise _NotDownloaded(repo)


def _gather_checkpoint(
    names: list[str], download: Callable[[str], Path], *, offline: bool = False
) -> Path:
    """Download what `convert` needs of these files, and return their folder."""
    # The small files first, so that an unknown model is refused before gigabytes have moved.
    config = download("config.json")
    recognise_architecture(read_json(config))
    if "tokenizer.json" not in names and not offline:
        raise UnsupportedModel("no tokenizer.json")
    recognise_tokenizer(read_json(download("tokenizer.json")))
    weights = weight_files(names)
    if not weights and not offline:
        raise UnsupportedModel("no safetensors weights")
    optional = [name for name in _OPTIONAL_FILES if name in names]
    for name in optional + (weights or ["model.safetensors"]):
        download(name)
    return config.parent


@contextmanager
def hub_errors_explained(repo: str) -> Iterator[None]:
    try:
        yield
    except hub_errors.HFValidationError as error:
        raise WeightsError(f"{repo!r} is not a repository name such as OWNER/NAME.") from error
    except hub_errors.GatedRepoError as error:
        raise WeightsError(
            f"{repo} is gated: accept its terms on Hugging Face and set HF_TOKEN."
        ) from error
    except hub_errors.RemoteEntryNotFoundError as error:
        name = error.response.url.path.rpartition("/")[2]
        raise RepositoryUnavailable(f"{repo} has no file named {name}.") from error
    except hub_errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            raise RepositoryUnavailable(
                f"Hugging Face has no repository {repo} that you may read "
                "(a private one needs HF_TOKEN)."
            ) from error
        raise WeightsError(f"Hugging Face answered {status} for {repo}; try again.") from error
    except httpx.TransportError as error:
        raise WeightsError(f"The download of {repo} broke off; try again.") from error
    except OSError as error:
        raise WeightsError(f"Cannot fetch {repo}: {error.strerror or error}.") from error
