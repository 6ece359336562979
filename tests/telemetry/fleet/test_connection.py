import shlex
import subprocess
import sys

import pytest

from tests.commands import eventually
from tests.telemetry.fleet.nodes import (
    CLIENTS,
    REACHED,
    files,
    public,
    results,
    running,
    silent_server,
    try_hosts,
)
from tests.testbed.cluster import STORE
from tests.testbed.sshd import new_key


def sign(authority, key, *flags):
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "test", *flags, key], check=True)


def test_aliases_users_ports_keys_and_includes_come_from_ssh_config(logins):
    logins.serve("host1", 2222)
    home = logins.home(STORE)
    logins.write(STORE, "key of host1", (home / ".ssh/id_ed25519").read_text())
    (home / ".ssh/id_ed25519").unlink()
    logins.write(STORE, ".ssh/known_hosts", f"[host1]:2222 {public(logins, 'host1')}")
    logins.write(STORE, "main", "Include more\n")
    logins.write(
        STORE,
        ".ssh/more",
        "Host other\n  User bob\nHost *\n  HostName host1\n  Port 2222\n"
        '  IdentityFile "~/key of %h"',
    )

    lines = try_hosts(logins, "gpu", "other", "ana@other", "--ssh-config", "main", status=1)

    assert lines["gpu"] == lines["ana@other"] == REACHED
    assert "none of your keys for the user bob" in lines["other"]


def test_a_host_behind_a_bastion_is_reached_through_it(logins):
    logins.serve("host1", 2223, f"AllowUsers ana@{logins.cluster.addresses['host0']}")
    logins.write(
        STORE,
        ".ssh/config",
        "Host jumped\n  ProxyJump ana@host0:22\nHost twice\n  ProxyJump host1,host0\n"
        "Host piped\n  ProxyCommand ssh -W %h:%p host0\nHost lost\n  ProxyJump host0:2\n"
        "Host jumped twice piped lost direct\n  HostName host1\n  Port 2223\n",
    )

    lines = try_hosts(logins, "jumped", "twice", "piped", "lost", "direct", status=1)

    assert lines["jumped"] == lines["twice"] == lines["piped"] == REACHED
    assert "none of your keys" in lines["direct"]
    assert "through host0:2" in lines["lost"]
    assert "Connection refused" in lines["lost"]
    eventually(lambda: not logins.processes(STORE))


def test_a_locked_key_is_named_and_works_from_the_agent(logins):
    key = logins.home(STORE) / ".ssh/id_ed25519"
    socket = logins.home(STORE) / "agent"
    with running(logins, STORE, "ssh-agent", "-D", "-a", socket):
        logins.run(STORE, "ssh-add", environment={"SSH_AUTH_SOCK": socket})
        logins.run(STORE, "ssh-keygen", "-p", "-a", "1", "-N", "passphrase", "-f", key)

        without = try_hosts(logins, "host0", status=1)
        held = try_hosts(logins, "host0", environment={"SSH_AUTH_SOCK": socket})

    assert f"{key} has a passphrase" in without["host0"]
    assert held == {"host0": REACHED}


def test_a_user_certificate_works_from_a_file_and_from_the_agent(logins, tmp_path):
    logins.authorized_keys.write_text(f"cert-authority {new_key(tmp_path / 'authority')}")
    new_key(tmp_path / "key", "ecdsa")
    sign(tmp_path / "authority", tmp_path / "key.pub", "-n", "ana")
    for name in ("key", "key-cert.pub"):
        logins.write(STORE, name, (tmp_path / name).read_text())
    socket = logins.home(STORE) / "agent"
    config = f"Host host0\n  IdentityFile ~/key\nHost host1\n  IdentityAgent {socket}\n"
    logins.write(STORE, ".ssh/config", config)
    with running(logins, STORE, "ssh-agent", "-D", "-a", socket):
        logins.run(STORE, "ssh-add", "key", environment={"SSH_AUTH_SOCK": socket})

        answer = logins.fleet("remove", "host[0-1]")

    assert results(answer) == {"host0": REACHED, "host1": REACHED}


def test_nothing_is_sent_to_a_host_whose_key_is_unknown(logins):
    logins.write(STORE, ".ssh/known_hosts", "")
    fingerprint = subprocess.check_output(
        ["ssh-keygen", "-lf", logins.host_key("host0")], text=True
    )

    line = results(logins.fleet("deploy", "host0"), 1)["host0"]

    assert f"{fingerprint.split()[1]} is unknown" in line
    assert line.endswith("run: ssh -o StrictHostKeyChecking=ask host0 true")
    assert files(logins.home("host0")) == []


def test_hashed_names_other_key_types_and_revocations_are_understood(logins):
    logins.write(STORE, ".ssh/known_hosts", f"host0 {public(logins, 'host0', 'ecdsa')}")
    logins.run(STORE, "ssh-keygen", "-H")
    key = public(logins, "host1")
    more = f"not an entry\n@cert-authority *.example {key}host?,!host0 {key}@revoked * {key}"
    logins.write(STORE, ".ssh/known_hosts2", more)

    lines = try_hosts(logins, "host[0-1]", status=1)

    assert lines["host0"] == REACHED
    assert "is revoked in" in lines["host1"]


def test_a_host_certificate_counts_only_if_valid_trusted_and_for_that_host(logins, tmp_path):
    trusted = new_key(tmp_path / "trusted")
    new_key(tmp_path / "stranger")
    cases = {
        "good": ("trusted", "-n host0"),
        "misnamed": ("trusted", "-n host1"),
        "expired": ("trusted", "-n host0 -V -2d:-1d"),
        "untrusted": ("stranger", "-n host0"),
    }
    config = ""
    for port, (name, (authority, flags)) in enumerate(cases.items(), start=2300):
        (tmp_path / f"{name}.pub").write_text(public(logins, "host0"))
        sign(tmp_path / authority, tmp_path / f"{name}.pub", "-h", *shlex.split(flags))
        logins.serve("host0", port, f"HostCertificate {tmp_path}/{name}-cert.pub")
        config += f"Host {name}\n  HostName host0\n  Port {port}\n"
    logins.write(STORE, ".ssh/config", config)
    logins.write(STORE, ".ssh/known_hosts", f"@cert-authority host* {trusted}")

    lines = try_hosts(logins, *cases, status=1)

    assert lines.pop("good") == REACHED
    assert ["is unknown" in line for line in lines.values()] == [True] * 3


def test_dead_and_silent_hosts_fail_alone(logins):
    logins.write(
        STORE,
        ".ssh/config",
        "Host dead\n  HostName 10.77.0.99\nHost silent\n  HostName host1\n  Port 2200\n"
        "Host dead silent\n  ConnectTimeout 2\n",
    )
    with silent_server(logins, "host1", 2200):
        answer = logins.fleet("deploy", "dead", "silent", "host0", "--targets", "targets.json")

    lines = results(answer, 1)
    assert lines["host0"].startswith("deployed")
    assert "cannot reach 10.77.0.99 port 22" in lines["dead"]
    assert "no answer in 2 s" in lines["silent"]
    assert "2 of 3 hosts failed: dead, silent" in answer.stderr
    assert (logins.home(STORE) / "targets.json").read_text().count(":10950") == 1


@pytest.mark.parametrize(
    ("login_script", "complaint"),
    [
        (r"printf 'You have \033[2Jno job here\n' >&2; exit 1", "You have  [2Jno job here"),
        ("sleep 99", "no answer in 1 s"),
    ],
)
@pytest.mark.parametrize("client", CLIENTS)
def test_a_login_that_is_turned_away_or_hangs_gets_one_clean_line(
    logins, login_script, complaint, client
):
    logins.write("host0", ".bashrc", login_script)
    seconds = 1 if "sleep" in login_script else 90
    with_timeout = (
        "import sys, telemetry.cli, telemetry.fleet.shell as shell;"
        f"shell.RemoteShell.read.__defaults__ = ({seconds},); sys.exit(telemetry.cli.main())"
    )

    words = ("fleet", "status", "host0", "--ssh", client)

    answer = logins.run(STORE, sys.executable, "-c", with_timeout, *words)

    assert results(answer, 1) == {"host0": f"FAILED: the session ended early: {complaint}"}
