import pytest

from tests import suites

LISTED = [*suites.REPLAYS, *(path for paths in suites.LEFT_TO_TEST_ALL.values() for path in paths)]


def test_every_listed_path_exists():
    """A slow file that was renamed would otherwise slip into `make test`."""
    assert [path for path in LISTED if not (suites.TESTS / path).exists()] == []


@pytest.mark.parametrize(
    ("path", "suite"),
    [
        ("test_new.py", "quick"),
        ("faults/test_new.py", "rest"),
        ("faults_elsewhere/test_new.py", "quick"),
        ("testbed/test_replay.py", "quick"),
    ],
)
def test_file_is_quick_unless_it_or_its_folder_is_listed(path, suite):
    assert suites.suite_of(suites.TESTS / path) == suite
