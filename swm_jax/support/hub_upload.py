"""Writes files to a model repository on the Hugging Face hub, in one commit."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete
from huggingface_hub.utils import disable_progress_bars, validate_repo_id

from swm_jax.support.errors import SwmError
from swm_jax.support.hub import failure, timing_out

_TOKEN_REMEDY = "Run `hf auth login` or set HF_TOKEN, with a token that may write."


def check_name(name: str) -> None:
    try:
        validate_repo_id(name)
        if "/" in name:
            return
    except ValueError:
        pass
    # The name is not repeated, in case it is a token that was pasted in the wrong place.
    raise SwmError(
        "Name the repository as OWNER/NAME, with letters, digits, and single -, _ or . between.",
        field="--push",
    )


class Repository:
    """Opening a repository proves the right to write in it, and creates it if it is new.

    `public` applies only to a new repository.
    """

    def __init__(self, name: str, public: bool = False) -> None:
        check_name(name)
        self.name, self._api = name, huggingface_hub.HfApi()
        self.url = f"{self._api.endpoint}/{name}"
        self._token = huggingface_hub.get_token() or ""
        if not re.fullmatch(r"[!-~]+", self._token):
            raise SwmError(f"There is no usable token for the hub. {_TOKEN_REMEDY}", field="--push")
        with self._asking("Cannot log in to the hub", f"Check the network. {_TOKEN_REMEDY}"):
            user = self._api.whoami()["name"]
        with self._asking(f"{user} cannot write here", f"Check the owner's name. {_TOKEN_REMEDY}"):
            self._api.create_repo(name, private=not public, exist_ok=True)
            self._api.auth_check(name, write=True)
        with self._asking("Cannot list its files"):
            info = self._api.model_info(name)
            self.private, self._commit = bool(info.private), info.sha
            self.files = set(self._api.list_repo_files(name, revision=self._commit))

    def fetch(self, path: str) -> Path:
        with self._asking(f"Cannot read {path}"), disable_progress_bars():
            return Path(self._api.hf_hub_download(self.name, path, revision=self._commit))

    def commit(self, files: Mapping[str, Path | bytes], stale: Iterable[str], message: str) -> None:
        """Changes all the files or none. It fails if the repository changed since it was opened."""
        for path, content in files.items():
            if not path.endswith(".safetensors"):
                text = content if isinstance(content, bytes) else content.read_bytes()
                if self._token.encode() in text:
                    raise SwmError("This holds your token, so nothing was pushed.", file=path)
        remedy = "Run the same command again. It skips the weights that have already arrived."
        with self._asking("The push did not finish", remedy):
            changes: list[CommitOperation] = [CommitOperationAdd(*file) for file in files.items()]
            changes += map(CommitOperationDelete, sorted(stale))
            self._api.create_commit(
                self.name, changes, commit_message=message, parent_commit=self._commit
            )

    @contextmanager
    def _asking(self, problem: str, remedy: str = "Check the network.") -> Iterator[None]:
        try:
            with timing_out():
                yield
        except Exception as error:  # The hub client's errors share no base class.
            raise SwmError(f"{problem} ({failure(error)}). {remedy}", file=self.name) from None
