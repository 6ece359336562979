import pytest

from telemetry import cli


@pytest.fixture
def printed(capsys):
    def run(*words):
        assert cli.main(list(map(str, words))) == 0
        return capsys.readouterr().out

    return run
