import pytest


@pytest.fixture
def load(swm, corpus, tmp_path):
    """Saves a text or bytes as a file, and runs `swm import` on it."""

    def run(content, *flags, name="table.csv", code=0):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return swm("import", path, "--corpus", corpus, *flags, code=code)

    return run
