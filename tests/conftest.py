import functools
import gc
import logging
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import httpx2
import huggingface_hub.constants
import hypothesis
import pytest
import typer.main
from huggingface_hub.errors import LocalEntryNotFoundError

# `pytest tests/test_fuzz.py --hypothesis-profile=long` searches further, and anew each time.
hypothesis.settings.register_profile("long", max_examples=5000, deadline=None)
hypothesis.settings.register_profile(
    "quick", max_examples=100, deadline=None, derandomize=True, suppress_health_check=["too_slow"]
)
hypothesis.settings.load_profile("quick")

# A shell's background job ignores Ctrl-C, and its children inherit that. They do not
# inherit a handler, so setting one lets the tests interrupt the commands that they start.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Imports and tracing make millions of objects, which the collector would keep walking through.
gc.set_threshold(100_000)

# Many containers turn bytecode files off. Each command that a test starts would then compile anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Typer would build all of the commands anew for each of the thousands that the tests run.
typer.main.get_command = functools.cache(typer.main.get_command)

# Runs, workers and the commands that tests start all share their compiled programs. JAX's key for
# a program covers its own version, the compiler's settings and the processor.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / "build" / "compiled")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

# Tests move the user's cache folder, but the commands that they start keep the real downloads.
os.environ.setdefault("HF_HOME", huggingface_hub.constants.HF_HOME)

import jax  # noqa: E402

# This is set before JAX starts, so that whatever uses the default mesh is tested sharded.
jax.config.update("jax_num_cpu_devices", 2)

import swm_jax  # noqa: E402
from swm_jax.corpus.invented_world import INVENTED, invent_world  # noqa: E402
from swm_jax.corpus.records import write_transitions  # noqa: E402
from swm_jax.interfaces.cli.main import main  # noqa: E402
from tests.chat_server import ChatServer  # noqa: E402
from tests.corpora import word_counts  # noqa: E402
from tests.helpers import (  # noqa: E402
    SMOL,
    edit_json,
    every_day,
    save_backbone,
    save_language_model,
    scored,
    tiny_config,
    write_lines,
)
from tests.web_server import Response, WebServer  # noqa: E402

NO_CONNECTION = (httpx2.ConnectError, httpx2.ConnectTimeout, ConnectionError)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Tiny programs take far longer to optimise than to run, so the quick tests do without that.

    The slow ones, which check real weights, exact resumption and the 8B steps, compile as users do.
    """
    hasty = not item.get_closest_marker("slow")
    jax.config.update("jax_disable_most_optimizations", hasty)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(hasty)


def pytest_collection_finish():
    gc.freeze()  # What has been imported stays to the end.
    sys.dont_write_bytecode = True  # Tests of a full disk would leave cut-off files for later runs.


@pytest.fixture(autouse=True)
def capturable_log():
    """The command line takes over the package's logger. Each test gets it back."""
    log = logging.getLogger("swm_jax")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.INFO)


@pytest.fixture
def own_log(caplog, monkeypatch):
    """Like `caplog`, but it also gets what the collectors log while a command runs."""
    for name in ("swm_jax.corpus", "swm_jax.support", "swm_jax.interfaces"):
        monkeypatch.setattr(logging.getLogger(name), "handlers", [caplog.handler])
    return caplog


@pytest.fixture(autouse=True)
def no_real_endpoint(monkeypatch, tmp_path_factory):
    cache = tempfile.mkdtemp(prefix="cache", dir=tmp_path_factory.getbasetemp())
    monkeypatch.setenv("XDG_CACHE_HOME", cache)  # It holds answers.
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL", "GNEWS_API_KEY", "SWM_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server():
    with ChatServer() as server:
        yield server


@pytest.fixture
def web():
    """Answers from `web.routes`: for each path, a reply or a function of the parameters."""

    def respond(request):
        reply = web.routes.get(request.path, Response({"error": "not found"}, 404))
        reply = reply(request.body) if callable(reply) else reply
        return reply if isinstance(reply, Response) else Response(reply)

    with WebServer(respond) as web:
        web.routes = {}
        yield web


@pytest.fixture
def corpus(tmp_path):
    return tmp_path / "corpus.db"


@pytest.fixture
def collect(swm, web, corpus):
    def run(service, *args, code=0):
        flags = ("--base-url", web.url, "--requests-per-minute", 0, "--retries", 0)
        return swm("collect", service, "--corpus", corpus, *flags, *args, code=code)

    return run


@pytest.fixture
def swm(capsys):
    """Runs a command. Returns its message if it exits with 2 or more, and otherwise its output."""

    def run(*args, code=0):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        output = capsys.readouterr()
        assert stop.value.code == code, output.err
        return output.err if code >= 2 else output.out

    return run


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    save_backbone(folder, "qwen3")
    return folder


@pytest.fixture(scope="session")
def smol():
    """The folder of a small real model. With no network its tests are skipped, but never in CI."""
    patterns = ["*.json", "model.safetensors"]
    try:
        return Path(huggingface_hub.snapshot_download(SMOL, allow_patterns=patterns))
    except LocalEntryNotFoundError as error:
        if os.environ.get("CI") or not isinstance(error.__cause__, NO_CONNECTION):
            raise
        pytest.skip(f"the hub is out of reach: {error.__cause__}")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for (split, transitions), count in zip(invent_world().items(), (60, 12, 20), strict=True):
        # The records are not marked as invented, so that the models will answer any question.
        teacher = {"teacher": INVENTED if split == "test" else "a teacher"}
        some = [transition.model_copy(update=teacher) for transition in transitions[:count]]
        write_transitions(folder / f"{split}.jsonl", some)
    return folder


@pytest.fixture(scope="session")
def world_model(tmp_path_factory, backbone, data):
    return swm_jax.train(tiny_config("wm_small", backbone, data), tmp_path_factory.mktemp("wm"))


@pytest.fixture(scope="session")
def attributor(tmp_path_factory, backbone, data):
    config = tiny_config("attributor_small", backbone, data)
    model = swm_jax.train(config, tmp_path_factory.mktemp("at"))
    # Four steps do not beat a constant, and most tests need answers without that caveat.
    edit_json(model / "swm.json", unlearned=False)
    return model


@pytest.fixture(scope="session")
def demo(tmp_path_factory, world_model, attributor):
    """A demo's folder, whose models admit that they learned from invented records."""
    folder = tmp_path_factory.mktemp("demo")
    for kind, model in (("world_model", world_model), ("attributor", attributor)):
        edit_json(shutil.copytree(model, folder / kind / "model") / "swm.json", teachers=[INVENTED])
    return folder


@pytest.fixture(scope="session")
def past_days(tmp_path_factory):
    """Labelled records of every day, in five markets whose questions differ."""
    rows = [
        row | {"question": f"Will {row['market_id']} open?", "attributions": scored(0.5)}
        for row in every_day(5, 34)
    ]
    return write_lines(tmp_path_factory.mktemp("past") / "days.jsonl", *rows)


@pytest.fixture(scope="session")
def language_model(tmp_path_factory):
    """A backbone for `zero-shot`. From now on, a head is fitted on only a few cases."""
    save_language_model(folder := tmp_path_factory.mktemp("language_model"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("swm_jax.models.zero_shot.classifier.MOST_CASES", 40)
        yield folder


@pytest.fixture
def offline(monkeypatch):
    """Invented embeddings take the place of the real ones, so that nothing is downloaded."""
    monkeypatch.setattr("swm_jax.models.zero_shot.screen.load_embeddings", lambda: word_counts)
    monkeypatch.setattr("swm_jax.models.zero_shot.model.download_size", lambda *_: 0)
