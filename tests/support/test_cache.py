import hashlib
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from swm_jax import SwmError
from swm_jax.support.cache import Answer, AnswerCache
from swm_jax.support.chat_request import ChatRequest, request_key

VERSION_1 = """
PRAGMA journal_mode = WAL; PRAGMA application_id = 0x53574d61; PRAGMA user_version = 1;
CREATE TABLE answers (key BLOB PRIMARY KEY, value TEXT, settings TEXT) WITHOUT ROWID;
INSERT INTO answers VALUES (x'6b', '[0.7]', '{}');
"""
# A file's mode does not bind the root user, so this program gives up being root.
READ_THEN_WRITE = """
import os, sys
from pathlib import Path
from swm_jax.support.cache import Answer, AnswerCache
if os.getuid() == 0:
    os.setuid(65534)
cache = AnswerCache(Path(sys.argv[1]))
print(cache.get(b"k").value)
try:
    cache.put(b"new", Answer(1, {}))
except Exception as error:
    print(error)
"""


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


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize(("file", "folder"), [(0o444, 0o555), (0o444, 0o777), (0o666, 0o555)])
def test_a_read_only_cache_gives_its_answers_and_stays_as_it_is(upgraded, file, folder):
    with TemporaryDirectory() as name:  # Only its owner may enter the parent of `tmp_path`.
        path = database(Path(name, "c"), VERSION_1)
        if upgraded:
            AnswerCache(path).close()
        before = path.read_bytes()
        path.chmod(file)
        path.parent.chmod(folder)
        printed = subprocess.check_output([sys.executable, "-c", READ_THEN_WRITE, path], text=True)
        assert printed.startswith(f"[0.7]\n{path}: This cache is read-only")
        assert (path.read_bytes(), [*path.parent.iterdir()]) == (before, [path])


def test_an_upgrade_does_not_double_the_file(tmp_path):
    rows = """
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)
    INSERT INTO answers SELECT randomblob(32), '[0.5]', hex(zeroblob(60)) FROM n
    """
    before = database(tmp_path / "c", VERSION_1 + rows).stat().st_size
    AnswerCache(tmp_path / "c").close()
    assert (tmp_path / "c").stat().st_size < 1.1 * before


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
