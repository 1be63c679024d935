"""Turns a name into a local path, downloading it from the Hugging Face hub if it points there."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.utils import disable_progress_bars

from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import as_path
from swm_jax.support.text import plain

TIMEOUT = 60  # The seconds of silence after which a request to the hub fails.

# The pair of models in one repository is named by its subfolders, as hf://OWNER/NAME/SUBFOLDER.
_SUBFOLDER = re.compile(r"hf://(\w[\w.-]*/[\w.-]+)/(\w[\w.-]*(?:/\w[\w.-]*)*)")


def local_file(source: Location) -> Path:
    """Returns a file's path. `hf://datasets/owner/name[@revision]/path` is downloaded first."""
    if str(source).startswith("hf://"):
        parts = re.fullmatch(r"hf://datasets/([^/]+/[^/@]+)(?:@([^/]+))?/(.+)", str(source))
        if not parts:
            raise SwmError("Write a hub file as hf://datasets/OWNER/NAME/PATH.", file=source)
        repo, revision, name = parts.groups()
        with _downloading(source):
            return Path(
                huggingface_hub.hf_hub_download(repo, name, repo_type="dataset", revision=revision)
            )
    path = as_path(source)
    if not path.exists():
        raise SwmError("There is no such file. Check the path.", file=source)
    if not path.is_file():  # Files are read more than once, which a pipe does not allow.
        raise SwmError("This is a folder or a pipe. Name a file.", file=source)
    return path


def local_folder(source: Location, patterns: Sequence[str]) -> Path:
    """Returns a model's folder. For a hub id, the files that match `patterns` are downloaded."""
    path = as_path(source)
    if path.is_dir():
        return path
    if not (is_hub_id(source) or _SUBFOLDER.fullmatch(str(source))):
        raise SwmError(
            "There is no such folder. Name a model folder, or a hub id such as Qwen/Qwen3-0.6B.",
            file=source,
        )
    repo, subfolder, wanted = _in_repository(source, patterns)
    with _downloading(source):
        return Path(huggingface_hub.snapshot_download(repo, allow_patterns=wanted), subfolder)


def download_size(source: Location, patterns: Sequence[str]) -> int | None:
    """Returns the bytes that `local_folder` would download, or None if the hub does not say."""
    if not (is_hub_id(source) or _SUBFOLDER.fullmatch(str(source))):
        return 0
    repo, _, wanted = _in_repository(source, patterns)
    with suppress(SwmError), _downloading(source), disable_progress_bars():
        files = huggingface_hub.snapshot_download(repo, allow_patterns=wanted, dry_run=True)
        return sum(file.file_size or 0 for file in files if file.will_download)
    with suppress(SwmError), _downloading(source):  # With no hub, a whole copy on this disk serves.
        huggingface_hub.snapshot_download(repo, allow_patterns=wanted, local_files_only=True)
        return 0
    return None


def is_hub_id(source: Location) -> bool:
    is_local = as_path(source).parent.is_dir()
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(source))) and not is_local


def failure(error: Exception) -> str:
    """Returns one line on why the hub client failed, without the token or a signed address."""
    text = f"{getattr(error, 'server_message', None) or error}".strip() or type(error).__name__
    if token := huggingface_hub.get_token():
        text = text.replace(token, "[token]").replace(repr(token)[1:-1], "[token]")
    return plain(re.sub(r"(https?://[^\s?]+)\?\S+", r"\1", text.partition("\n")[0])).rstrip(".")


@contextmanager
def timing_out() -> Iterator[None]:
    """Gives a time-out to the hub client's requests, most of which would wait for ever.

    Setting one on its session is not enough, because many of its calls override that with None.
    """

    def limit(request: Any) -> None:
        given = request.extensions["timeout"]
        request.extensions["timeout"] = {step: given[step] or TIMEOUT for step in given}

    hooks = huggingface_hub.get_session().event_hooks["request"]
    hooks.append(limit)
    try:
        yield
    finally:
        hooks.remove(limit)


def _in_repository(source: Location, patterns: Sequence[str]) -> tuple[str, str, list[str]]:
    """Returns the repository, the subfolder, and the patterns as seen from the root."""
    if parts := _SUBFOLDER.fullmatch(str(source)):
        return parts[1], parts[2], [f"{parts[2]}/{pattern}" for pattern in patterns]
    return str(source), "", list(patterns)


@contextmanager
def _downloading(source: Location) -> Iterator[None]:
    try:
        with timing_out():
            yield
    except Exception as error:  # The hub client's errors share no base class.
        raise SwmError(
            f"Not on this disk, and the Hugging Face hub did not supply it ({failure(error)}). "
            "Check the name, the network and, for a private repository, HF_TOKEN.",
            file=source,
        ) from error
