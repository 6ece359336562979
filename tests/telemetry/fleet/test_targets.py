import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from telemetry.errors import TelemetryError
from telemetry.fleet.targets import Target, TargetsFile


@pytest.fixture
def path(tmp_path):
    return tmp_path / "targets.json"


def target(host, port=10950):
    return Target(host, host, port, tls=False)


def endpoints(path):
    return [each for group in json.loads(path.read_text()) for each in group["targets"]]


def test_only_the_named_hosts_own_entries_change(path):
    path.write_text('[{"targets": ["a:9100"]}]')
    TargetsFile(path).update(added=[target("a"), target("b"), target("c")])
    TargetsFile(path).update(added=[target("b", 1)], dropped=["a"])
    assert endpoints(path) == ["a:9100", "b:1", "c:10950"]


def test_added_labels_the_mode_and_a_link_survive_an_update(path):
    TargetsFile(path).update(added=[target("a")])
    path.write_text(path.read_text().replace('"labels": {', '"labels": {"rack": "7",'))
    path.chmod(0o640)
    path.with_name("link.json").symlink_to(path)

    TargetsFile(path.with_name("link.json")).update(added=[Target("a", "fd00::1", 1, tls=True)])

    assert endpoints(path) == ["[fd00::1]:1"]
    assert json.loads(path.read_text())[0]["labels"]["rack"] == "7"
    assert path.stat().st_mode & 0o777 == 0o640


def test_updates_at_the_same_time_lose_nothing(path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: TargetsFile(path).update(added=[target(f"n{n}")]), range(40)))
    assert len(endpoints(path)) == 40
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("text", ["- targets: [a]", "{}", "[1]", '[{"targets": "a"}]'])
def test_a_file_that_is_something_else_is_refused(path, text):
    path.write_text(text)
    with pytest.raises(TelemetryError, match="left alone"):
        TargetsFile(path)
