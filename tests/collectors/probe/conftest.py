import pytest


@pytest.fixture
def spool(tmp_path):
    folder = tmp_path / "steps"
    folder.mkdir()
    return folder
