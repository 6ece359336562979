import json

import pytest

from telemetry import cli


@pytest.fixture
def typed(capsys):
    """Runs a command in this process. Gives its JSON or text, or raises with its one line."""

    def run(*words):
        status = cli.main(list(map(str, words)))
        out, err = capsys.readouterr()
        if status:
            assert (status, err.count("\n")) == (1, 1), err
            raise RuntimeError(err)
        return json.loads(out) if "--json" in words else out

    return run
