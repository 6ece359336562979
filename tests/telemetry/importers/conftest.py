import json
import time

import pytest

from collectors.storage.recording import default_home
from telemetry.cli import main
from telemetry.stores.imports.store import Imports


class User:
    """Types commands in a folder of their own. They run in this process, which is quicker."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys

    def save(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def type(self, *words):
        try:
            status = main(list(words))
        except SystemExit as error:
            status = error.code
        return status, " ".join(" ".join(self._capsys.readouterr()).split())

    def ask(self, *words):
        status = main([*words, "--json"])
        printed = self._capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    def imports(self, content, *flags, run_id="job"):
        """What was taken from one file."""
        return self.ask("import", run_id, self.save("file", content), *flags)["files"][0]

    def run(self, attempt=None, run_id="job"):
        return Imports(default_home()).load(run_id, attempt)


@pytest.fixture
def user(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield User(tmp_path, capsys)
    time.tzset()
