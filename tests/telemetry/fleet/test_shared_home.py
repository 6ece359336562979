import os
import shutil
import subprocess

import pytest

from tests.telemetry.fleet.nodes import ROOT, collectors, files, results, scrape

SHARED_HOME = True
UNITS = ".config/systemd/user"
# The testbed's hosts have no systemd. These stand-ins note each call, and start what a unit says.
SYSTEMCTL = """#!/bin/sh
echo "$*" >> ~/calls-$(uname -n)
if [ "$2" = restart ]; then
    [ -e ~/broken ] && exit 1
    setsid -f $(sed -n "s|%h|$HOME|; s|^ExecStart=||p" ~/.config/systemd/user/$3) >/dev/null
fi
"""
LOGINCTL = """#!/bin/sh
case $2 in
    show-user) [ -e ~/linger-$(uname -n) ] && echo Linger=yes || echo Linger=no ;;
    enable-linger) [ ! -e ~/forbidden ] && touch ~/linger-$(uname -n) ;;
    disable-linger) rm ~/linger-$(uname -n) ;;
esac
"""


@pytest.fixture
def home(logins):
    return logins.home("host0")


@pytest.fixture
def systemd(logins):
    for name, script in (("systemctl", SYSTEMCTL), ("loginctl", LOGINCTL)):
        (logins.bin / name).write_text(script)
        (logins.bin / name).chmod(0o755)


def test_nodes_share_one_copy_which_goes_with_the_last_of_them(logins, home):
    results(logins.fleet("deploy", "host[0-1]"))
    assert len(os.listdir(home / ROOT / "releases")) == 1

    results(logins.fleet("remove", "host0"))
    assert not collectors(logins, "host0")
    assert 'node="host1"' in scrape(logins, "http://host1:10950/metrics")
    assert logins.ssh("host0", "telemetry run --help").returncode == 0
    assert "no collector is deployed" in results(logins.fleet("status", "host0"), 1)["host0"]

    results(logins.fleet("remove", "host[0-1]"))
    assert files(home) == []


def test_one_node_under_two_names_gets_one_collector_and_one_target(logins):
    logins.write("store", ".ssh/config", "Host alias\n  HostName host0\n")

    lines = results(logins.fleet("deploy", "host0", "alias", "--targets", "targets.json"))

    assert sorted(line.split()[0] for line in lines.values()) == ["deployed", "unchanged"]
    assert len(collectors(logins, "host0")) == 1
    assert (logins.home("store") / "targets.json").read_text().count("host0:10950") == 1


def test_recordings_that_all_nodes_hold_are_fetched_once(logins):
    logins.write("host0", ".local/share/telemetry/runs/a/host0@1/0.steps", b"x" * 2000)

    lines = results(logins.fleet("pull", "host[0-1]"))

    assert sorted(lines.values()) == ["nothing new, of 1 run", "pulled 2 kB, of 1 run"]


@pytest.mark.usefixtures("systemd")
def test_each_node_gets_a_unit_of_its_own_and_linger_is_put_back(logins, home):
    logins.write("host1", "linger-host1", "")

    lines = results(logins.fleet("deploy", "host[0-1]"))

    for host, line in lines.items():
        unit = f"telemetry-collector-{host}.service"
        assert line.endswith("systemd)")
        assert f"ConditionHost={host}\n" in (home / UNITS / unit).read_text()
        assert f"--user enable {unit}" in (home / f"calls-{host}").read_text()
        assert (home / f"linger-{host}").exists()

    results(logins.fleet("remove", "host[0-1]"))
    assert "--user disable --now" in (home / "calls-host0").read_text()
    assert files(home) == ["calls-host0", "calls-host1", "linger-host1"]
    assert not collectors(logins, "host0")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.usefixtures("systemd")
def test_systemd_finds_nothing_wrong_with_the_unit(logins, home, tmp_path):
    results(logins.fleet("deploy", "host0"))

    command = ["systemd-analyze", "--user", "verify", *(home / UNITS).iterdir()]
    environment = {**os.environ, "XDG_RUNTIME_DIR": str(tmp_path)}
    verified = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert verified.returncode == 0, verified.stderr
    assert "telemetry-collector" not in verified.stderr


@pytest.mark.usefixtures("systemd")
@pytest.mark.parametrize("obstacle", ["forbidden", "broken"])
def test_without_linger_or_a_working_unit_the_collector_is_detached(logins, home, obstacle):
    logins.write("host0", obstacle, "")

    assert results(logins.fleet("deploy", "host0"))["host0"].endswith("detached)")
    assert files(home / UNITS) == []
    assert not (home / "linger-host0").exists()
