import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from collectors import VERSION
from tests.commands import eventually
from tests.telemetry.fleet.nodes import (
    ROOT,
    collectors,
    files,
    results,
    running,
    scrape,
    silent_server,
)
from tests.testbed.cluster import STORE
from tests.testbed.sshd import REPOSITORY

METRICS = "http://host0:10950/metrics"


def listed_targets(logins):
    groups = json.loads((logins.home(STORE) / "targets.json").read_text())
    return [target for group in groups for target in group["targets"]]


def test_deployed_collectors_outlive_the_login_and_are_listed_for_prometheus(logins):
    answer = logins.fleet("deploy", "host[0-1]", "--targets", "targets.json")

    assert results(answer)["host0"] == f"deployed  {METRICS}  ({VERSION}, detached)"
    assert "listen on every network address" in answer.stderr
    eventually(lambda: not any("sshd" in line for line in logins.processes("host0").values()))
    assert listed_targets(logins) == ["host0:10950", "host1:10950"]
    for target in listed_targets(logins):
        assert f'node="{target[:5]}"' in scrape(logins, f"http://{target}/metrics")


def test_deploying_again_restarts_only_a_collector_that_has_died(logins):
    results(logins.fleet("deploy", "host[0-1]"))
    survivor = collectors(logins, "host0")
    os.kill(*collectors(logins, "host1"), signal.SIGKILL)
    eventually(lambda: not collectors(logins, "host1"))

    status = results(logins.fleet("status", "--hosts", "host0,host1"), 1)
    again = results(logins.fleet("deploy", "host[0-1]"))

    assert status["host0"].startswith(f"up  {METRICS}")
    assert status["host1"] == "FAILED: the collector is not running. Deploy again to restart it."
    assert [again[host].split()[0] for host in ("host0", "host1")] == ["unchanged", "restarted"]
    assert collectors(logins, "host0") == survivor


def test_a_newer_version_upgrades_in_place_and_keeps_the_port(logins):
    results(logins.fleet("deploy", "host0", "--port", "9400"))
    newer = logins.home(STORE) / "newer"
    for package in ("telemetry", "collectors"):
        shutil.copytree(REPOSITORY / package, newer / package)
    (newer / "collectors/__init__.py").write_text('VERSION = "99.0"\n')

    command = (sys.executable, "-m", "telemetry", "fleet", "deploy", "host0")
    answer = logins.run(STORE, *command, environment={"PYTHONPATH": newer})

    assert results(answer)["host0"].startswith("upgraded")
    assert 'version="99.0"' in scrape(logins, "http://host0:9400/metrics")
    assert len(collectors(logins, "host0")) == 1
    assert f"this machine has {VERSION}" in results(logins.fleet("status", "host0"))["host0"]


def test_a_node_records_a_job_and_remove_leaves_only_its_recording(logins):
    results(logins.fleet("deploy", "host[0-1]", "--targets", "targets.json"))
    job = "greet() { echo hello; }; export -f greet; telemetry run --run-id first -- bash -c greet"

    ran = logins.ssh("host0", job)
    diagnosed = logins.ssh("host0", "telemetry diagnose first")
    removed = results(logins.fleet("remove", "host0", "--targets", "targets.json"))

    assert (ran.returncode, ran.stdout) == (0, "hello\n")
    assert ran.stderr.endswith("telemetry diagnose first\n")
    assert diagnosed.returncode == 1
    assert "Traceback" not in ran.stderr + diagnosed.stderr
    assert removed["host0"].startswith("removed")
    assert not collectors(logins, "host0")
    assert {name.rsplit("/", 2)[0] for name in files(logins.home("host0"))} == {
        ".local/share/telemetry/runs/first"
    }
    assert listed_targets(logins) == ["host1:10950"]
    assert results(logins.fleet("remove", "host0")) == {"host0": "nothing to remove"}


def test_the_users_own_command_is_neither_replaced_nor_removed(logins):
    own = logins.write("host0", ".local/bin/telemetry", "mine")

    answer = logins.fleet("deploy", "host0")
    results(logins.fleet("remove", "host0"))

    assert f"{ROOT}/telemetry run -- COMMAND" in answer.stderr
    assert own.read_text() == "mine"


def test_a_process_that_took_the_collectors_pid_is_not_killed(logins):
    results(logins.fleet("deploy", "host0"))
    (pid,) = collectors(logins, "host0")
    os.kill(pid, signal.SIGKILL)
    with running(logins, "host0", "sh", "-c", "echo; exec sleep 300") as other:
        note = logins.home("host0") / ROOT / "nodes/host0/collector.pid"
        note.write_text(note.read_text().replace(f"\n{pid} (", f"\n{other.pid} ("))

        results(logins.fleet("remove", "host0"))

        assert other.poll() is None


def test_a_taken_port_leaves_each_node_as_it_was(logins):
    results(logins.fleet("deploy", "host0"))

    with silent_server(logins, "host0", 9000), silent_server(logins, "host1", 9000):
        lines = results(logins.fleet("deploy", "host[0-1]", "--port", "9000"), 1)

    assert "Address already in use. Choose another with --port." in lines["host1"]
    assert files(logins.home("host1")) == []
    assert lines["host0"].endswith("The earlier collector runs again.")
    assert "telemetry_build_info" in scrape(logins, METRICS)


def test_an_old_python_is_named_before_anything_is_copied(logins):
    old = 'import sys; sys.version_info = (3, 8, 10); sys.version = "3.8.10 (default)"'
    logins.write("host0", "old python", f"#!/bin/sh\nexec python3 -c '{old}\n'\"$3\"\n", 0o700)

    lines = results(logins.fleet("deploy", "host[0-1]", "--python", "~/old python"), 1)

    assert "its Python is 3.8.10, and telemetry needs 3.9" in lines["host0"]
    assert "it has no ~/old python that runs" in lines["host1"]
    assert os.listdir(logins.home("host0")) == ["old python"]


def test_a_chosen_python_is_text_to_the_shell_and_is_remembered(logins):
    odd = logins.home("host0") / "it's $(touch ran) here"
    odd.symlink_to(logins.folder / "python")
    logins.write("host0", ".bashrc", "printf 'Welcome'; echo no newline >&2")

    results(logins.fleet("deploy", "host0", "--python", odd / "bin/python3"))

    assert results(logins.fleet("deploy", "host0"))["host0"].startswith("unchanged")
    (pid,) = collectors(logins, "host0")
    assert logins.processes("host0")[pid].startswith(f"{odd}/bin/python3 ")
    assert logins.ssh("host0", "telemetry run -- true").returncode == 0
    assert not (logins.home("host0") / "ran").exists()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_and_a_token_guard_the_collector_until_they_are_unset(logins):
    request = "req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=host0"
    logins.run(STORE, "openssl", *request.split(), "-addext", "subjectAltName=DNS:host0")
    logins.write(STORE, "token", "sesame-42\n")
    flags = "--tls-cert cert.pem --tls-key key.pem --token-file token --targets targets.json"
    url = METRICS.replace("http", "https")

    answer = logins.fleet("deploy", "host0", *flags.split())

    assert url in results(answer)["host0"]
    assert results(logins.fleet("deploy", "host0"))["host0"].startswith("unchanged")
    assert "401" in scrape(logins, url, "", "cert.pem")
    assert "telemetry_build_info" in scrape(logins, url, "Bearer sesame-42", "cert.pem")
    assert '"__scheme__": "https"' in (logins.home(STORE) / "targets.json").read_text()
    (pid,) = collectors(logins, "host0")
    node = logins.home("host0") / ROOT / "nodes/host0"
    places = (Path(f"/proc/{pid}/cmdline"), node / "collector.log", node / "collector.sh")
    assert "sesame" not in answer.stdout + answer.stderr + "".join(p.read_text() for p in places)
    assert not any(path.stat().st_mode & 0o077 for path in (node, node / "token_file"))

    results(logins.fleet("deploy", "host0", "--tls-cert", "", "--token-file", ""))
    assert "telemetry_build_info" in scrape(logins, METRICS)
    assert not {"token_file", "tls_key"} & set(files(node))


def test_a_password_from_the_settings_file_guards_the_collector(logins):
    logins.write(STORE, "password", "pw")
    logins.write(STORE, ".config/telemetry/config.toml", "collect.password_file = '~/password'")

    results(logins.fleet("deploy", "host0", "--user", "prom"))

    assert "401" in scrape(logins, METRICS)
    assert "telemetry_build_info" in scrape(logins, METRICS, "Basic cHJvbTpwdw==")
