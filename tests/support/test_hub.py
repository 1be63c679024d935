"""The real client of the hub, against an imitation that fails in various ways."""

import threading

import pytest

from swm_jax import SwmError
from swm_jax.support.hub import download_size, local_file, local_folder
from swm_jax.support.hub_upload import Repository
from tests.hub_server import WRITE_TOKEN, HubServer
from tests.web_server import Response, WebServer

WEIGHTS = ["*.safetensors"]


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)
    with HubServer() as hub:
        hub.add("lab/m", {"config.json": b"{}", "model.safetensors": b"12345"})
        hub.log_in()
        yield hub


@pytest.fixture
def silence(hub, monkeypatch):
    """Makes the hub say nothing to the requests whose path has this part, for 20 seconds."""
    over = threading.Event()

    def start(part):
        monkeypatch.setattr("swm_jax.support.hub.TIMEOUT", 0.3)
        hub.interfere = lambda request: part in request.path and over.wait(20) and Response({}, 400)

    yield start
    over.set()


@pytest.mark.parametrize("part", ["/whoami", "/tree/", "/preupload/", "/commit/"])
def test_a_push_to_a_silent_hub_ends(silence, part):
    silence(part)
    with pytest.raises(SwmError, match="timed out"):
        Repository("ada/m").commit({"model.safetensors": b"123"}, [], "Add it")


def test_a_download_from_a_silent_hub_ends(silence):
    silence("/api/")
    with pytest.raises(SwmError, match="timed out"):
        local_folder("lab/m", WEIGHTS)


def test_a_size_is_unknown_without_the_hub_unless_the_files_are_here(hub):
    assert download_size("lab/m", WEIGHTS) == 5
    local_folder("lab/m", ["config.json"])
    hub.interfere = lambda request: Response({}, 403)
    assert download_size("lab/m", WEIGHTS) is None
    assert download_size("lab/m", ["config.json"]) == 0


def test_the_hubs_words_cannot_control_the_terminal(hub):
    hub.interfere = lambda request: Response({"error": "No\x1b[2J \u202eway"}, 403)
    with pytest.raises(SwmError, match=r"\(No \[2J way\)"):
        Repository("ada/m")


def test_the_token_does_not_follow_a_file_to_another_server(hub):
    commit = hub.add("lab/data", {"a.jsonl": b"12345"}, "dataset")
    with WebServer(lambda request: Response(b"12345")) as store:
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": "abc", "X-Linked-Size": 5}
        moved = Response(b"", 302, headers | {"Location": f"{store.url}/a"})
        hub.interfere = lambda request: "/resolve/" in request.path and moved
        assert local_file("hf://datasets/lab/data/a.jsonl").read_bytes() == b"12345"
    assert {request.token for request in hub.requests} == {WRITE_TOKEN}
    assert store.requests and WRITE_TOKEN not in repr(store.requests)
