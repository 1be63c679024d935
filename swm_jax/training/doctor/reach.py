"""Checks that the weights and the data are on this disk or on offer, without downloading them."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub as hub
from huggingface_hub.utils import filter_repo_objects

from swm_jax.corpus import swm_bench
from swm_jax.models.qwen.folder import CONFIG, TOKENIZER, WEIGHT_FILES, ModelFolder
from swm_jax.models.qwen.tensors import TensorFiles
from swm_jax.models.qwen.tokens import load_tokenizer
from swm_jax.support.errors import SwmError
from swm_jax.support.files import as_path
from swm_jax.support.hub import failure
from swm_jax.training.config import DataConfig
from swm_jax.training.doctor.results import CheckResult, passed
from swm_jax.training.fit.preflight import Unfit
from swm_jax.training.splits import read_splits

TIMEOUT = 15  # A firewall may drop requests without a word, so we wait only so many seconds.


def check_weights(backbone: str) -> CheckResult:
    path = as_path(backbone)
    if path.is_dir() or path.parent.is_dir():  # Training takes neither for a hub id.
        folder = ModelFolder(backbone)
        TensorFiles(folder.path)
        load_tokenizer(folder.tokenizer_path)
        return passed(f"{backbone} holds the weights.", download_gb=0.0)
    if _is_cached(backbone):
        return passed(f"{backbone} is in the hub's cache on this disk.", download_gb=0.0)

    with _asking(backbone, f"run `hf download {backbone}` on one that has, with the same HF_HOME"):
        listing = hub.HfApi().model_info(backbone, revision="main", timeout=TIMEOUT).siblings or []
        names = list(
            filter_repo_objects([f.rfilename for f in listing], allow_patterns=[*WEIGHT_FILES])
        )
        sizes = [_offered(hub.hf_hub_url(backbone, name)) for name in names]
    if not any(name.endswith(".safetensors") for name in names):
        raise Unfit(f"{backbone} has no weights as safetensors.", "Name another backbone.")
    size = sum(sizes) / 1e9
    return passed(f"The hub offers {backbone}, as {size:.1f} GB to download.", download_gb=size)


def check_data(data: DataConfig) -> CheckResult:
    names = [swm_bench.hub_address(name) or name for name in (*data.train, *data.valid)]
    remote = [name for name in names if name.startswith("hf://")]
    if not data.train:
        raise Unfit("The config names no data.", "Give --config.data.train=FILE.")
    if not remote:
        splits = read_splits(data)
        train, valid = len(splits.train), len(splits.valid)
        return passed(
            f"There are {train:,} transitions to train on, and {valid:,} to validate on.",
            train=train,
            valid=valid,
        )
    for name in (name for name in names if name not in remote):
        if not (as_path(name).exists() or glob.glob(str(as_path(name)), recursive=True)):  # noqa: PTH207
            raise Unfit(f"No file matches {name}.", "Check the path.")
    size = sum(map(_to_download, remote)) / 1e9
    return passed(
        f"{', '.join(remote)} can be reached, with {size:.2f} GB to download.", download_gb=size
    )


def _is_cached(repo: str) -> bool:
    """Says whether the hub's cache holds the whole model, so that a run needs no network."""
    with suppress(SwmError, ValueError):  # A download may have stopped, or the name may be invalid.
        files = [hub.try_to_load_from_cache(repo, name) for name in (CONFIG, TOKENIZER)]
        if all(isinstance(file, str) for file in files):
            TensorFiles(Path(str(files[0])).parent)
            return True
    return False


def _to_download(address: str) -> int:
    """Returns the size of a data file on the hub, or 0 if it is in the cache."""
    parts = address.removeprefix("hf://datasets/").split("/", 2)
    if not address.startswith("hf://datasets/") or len(parts) < 3:
        raise Unfit(f"{address} is no hub file.", "Write hf://datasets/OWNER/NAME/PATH.")
    repo, _, revision = "/".join(parts[:2]).partition("@")
    place = {"repo_type": "dataset", "revision": revision or "main"}
    offline = "copy the file from one that has, or name your own with --config.data.train=FILE"
    if repo == swm_bench.REPO:
        offline = f"run `{swm_bench.download_command()}` on one that has, and copy that folder"
    with _asking(address, offline):
        cached = hub.try_to_load_from_cache(repo, parts[2], **place)
        return 0 if isinstance(cached, str) else _offered(hub.hf_hub_url(repo, parts[2], **place))


def _offered(url: str) -> int:
    """Returns the size of a file on the hub, after asking for its headers alone."""
    metadata = hub.get_hf_file_metadata(url, timeout=TIMEOUT)
    # Large files come from another server, which a firewall may block. Any reply shows a way to it.
    if (server := urlsplit(metadata.location).netloc) != urlsplit(url).netloc:
        try:
            hub.get_session().head(metadata.location, timeout=TIMEOUT, follow_redirects=False)
        except Exception:  # Its message may hold the address, which is signed and so is a key.
            raise ConnectionError(f"{server}, which holds the files, does not answer") from None
    return metadata.size or 0


@contextmanager
def _asking(source: str, offline_remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub client's errors share no base class.
        raise Unfit(
            f"{source} is not on this disk, and the hub does not offer it ({failure(error)}).",
            "Check the name, the network, HF_HUB_OFFLINE and, for a private or gated repository, "
            f"HF_TOKEN. If this machine has no network, {offline_remedy}.",
        ) from None
