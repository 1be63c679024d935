import hashlib
import sqlite3
from contextlib import closing

import pytest

from swm_jax import SwmError
from swm_jax.support.cache import Answer, AnswerCache
from swm_jax.support.chat_request import ChatRequest, request_key


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def test_an_answer_is_committed_at_once_and_the_first_stands(tmp_path):
    with closing(AnswerCache(tmp_path / "c")) as a, closing(AnswerCache(tmp_path / "c")) as b:
        a.put(b"k", Answer([0.0], {"temperature": 0}))
        b.put(b"k", Answer([1.0], {}))
        assert b.get(b"k") == ([0.0], {"temperature": 0})
        assert b.get(b"other") is None


def test_version_1_opens_and_its_keys_still_match(tmp_path):
    key = hashlib.sha256(
        b'["m", "Rate this.", null, {"chat_template_kwargs": {"enable_thinking": false}, '
        b'"reasoning_effort": "none", "temperature": 0}]'
    )
    script = f"""
    PRAGMA application_id = 0x53574d61; PRAGMA user_version = 1;
    CREATE TABLE answers (key BLOB PRIMARY KEY, value TEXT, settings TEXT) WITHOUT ROWID;
    INSERT INTO answers VALUES (x'{key.hexdigest()}', '[0.7]', '{{}}');
    """
    with closing(AnswerCache(database(tmp_path / "c", script))) as cache:
        assert cache.get(request_key("m", ChatRequest("Rate this.", None, 20))) == ([0.7], {})


def test_other_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "text").write_text("Some notes.\n" * 100)
    AnswerCache(tmp_path / "later").close()
    for path, words in [
        (tmp_path / "text", "not a database"),
        (database(tmp_path / "other", "CREATE TABLE markets (id)"), "some other database"),
        (database(tmp_path / "later", "PRAGMA user_version = 3"), "Upgrade"),
    ]:
        before = path.read_bytes()
        with pytest.raises(SwmError, match=words):
            AnswerCache(path)
        assert path.read_bytes() == before
