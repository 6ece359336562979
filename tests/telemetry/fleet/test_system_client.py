"""`--ssh system`, at sites where no key of the user's logs in."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.commands import eventually
from tests.servers import program
from tests.telemetry.fleet.nodes import (
    REACHED,
    collectors,
    files,
    results,
    running,
    silent_server,
    try_hosts,
)
from tests.testbed.cluster import STORE
from tests.testbed.sshd import USER, new_key

SYSTEM = ("--ssh", "system")
REALM = "CLUSTER.TEST"
KRB5_CONF = """[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
default_keytab_name = {folder}/keytab
[realms]
{realm} = {{
  kdc = store
  database_name = {folder}/principals
  key_stash_file = {folder}/stash
}}
[logging]
kdc = FILE:{folder}/log
"""


def assert_only_the_system_client_logs_in(logins, host, **options):
    assert "--ssh system" in try_hosts(logins, host, status=1, **options)[host]
    assert try_hosts(logins, host, *SYSTEM, **options) == {host: REACHED}


def etc(logins, host):
    """The folder whose entries cover those of /etc, for what is next started on the host."""
    return Path("/etc/netns", logins.cluster.namespace(host))


def test_every_action_and_watch_go_through_an_open_master_and_leave_it_open(only_jobs, logins):
    logins.write(STORE, ".ssh/config", "ControlMaster auto\nControlPath ~/master-%C\n")
    job = (sys.executable, "-uc", "import time; print(); time.sleep(300)")
    with running(logins, STORE, "ssh", "host0", "echo; exec sleep 300") as master:
        logins.authorized_keys.write_text("")  # As where each login takes a second factor.
        assert_only_the_system_client_logs_in(logins, "host0")
        logins.write(STORE, ".config/telemetry/config.toml", "fleet.ssh = 'system'")

        deployed = results(logins.fleet("deploy", "host0"))
        status = results(logins.fleet("status", "host0"))
        logins.ssh("host0", "telemetry run --run-id first -- true")
        pulled = results(logins.fleet("pull", "host0"))
        with running(logins, "host0", "env", "RANK=0", "WORLD_SIZE=1", *job):
            watched = logins.run(STORE, "telemetry", "watch", "--hosts", "host0", "--for", ".2")
        removed = results(logins.fleet("remove", "host0"))

        assert master.poll() is None
    firsts = [lines["host0"].split()[0] for lines in (deployed, status, pulled, removed)]
    assert firsts == ["deployed", "up", "pulled", "removed,"]
    assert "1 node, 1 rank" in watched.stdout, watched.stderr
    assert not collectors(logins, "host0")


def test_host_based_login(logins):
    folder = etc(logins, STORE) / "ssh"
    folder.mkdir()
    try:
        (folder / "ssh_config").write_text("EnableSSHKeysign yes\nHostbasedAuthentication yes\n")
        key = new_key(folder / "ssh_host_ed25519_key")
        logins.write("host1", ".ssh/known_hosts", f"{STORE} {key}")
        logins.write("host1", ".shosts", f"{STORE} {USER}\n")
        lines = ("HostbasedAuthentication yes", "IgnoreRhosts no", "UseDNS yes")
        logins.serve("host1", 2500, *lines, "PubkeyAuthentication no")
        logins.write(STORE, ".ssh/config", "Port 2500\n")

        assert_only_the_system_client_logs_in(logins, "host1")
    finally:
        shutil.rmtree(folder)


@contextmanager
def kerberos(logins):
    """Runs a KDC on `store`, and gives the variables with which the user has a ticket."""
    folder = logins.folder / "kerberos"
    folder.mkdir()
    (config := folder / "krb5.conf").write_text(KRB5_CONF.format(realm=REALM, folder=folder))
    variables = ["env", f"KRB5_CONFIG={config}", f"KRB5_KDC_PROFILE={config}"]
    subprocess.run([*variables, program("kdb5_util"), "create", "-s", "-P", "master"], check=True)
    requests = f"addprinc -pw secret {USER}\naddprinc -randkey host/host1\nktadd host/host1\n"
    subprocess.run([*variables, program("kadmin.local")], input=requests, text=True, check=True)
    lines = ("GSSAPIAuthentication yes", "GSSAPIKeyExchange yes", "PubkeyAuthentication no")
    server = (f"KRB5_CONFIG={config}", f"KRB5RCACHEDIR={folder}")
    logins.serve("host1", 2600, *lines, environment=server)
    with logins.start_as_root(STORE, [*variables, program("krb5kdc"), "-n"]) as kdc:
        try:
            log = folder / "log"
            eventually(lambda: log.exists() and "commencing operation" in log.read_text())
            ticket = {"KRB5_CONFIG": config, "KRB5CCNAME": logins.home(STORE) / "ticket"}
            answer = logins.run(STORE, "sh", "-c", "echo secret | kinit", environment=ticket)
            assert answer.returncode == 0, answer.stderr
            yield ticket
        finally:
            kdc.kill()


def test_kerberos_logs_in_and_can_stand_in_for_host_keys(logins):
    config = "Host keyless\nGSSAPIKeyExchange yes\nUserKnownHostsFile /dev/null\n"
    config += "Host *\nHostName host1\nPort 2600\nGSSAPIAuthentication yes\n"
    logins.write(STORE, ".ssh/config", config)
    with kerberos(logins) as ticket:
        assert_only_the_system_client_logs_in(logins, "host1", environment=ticket)
        assert_only_the_system_client_logs_in(logins, "keyless", environment=ticket)

        os.remove(ticket["KRB5CCNAME"])
        expired = try_hosts(logins, "host1", *SYSTEM, status=1, environment=ticket)
    assert "Permission denied" in expired["host1"]


def test_settings_for_interactive_logins_are_left_out(logins):
    config = (
        "RequestTTY force\nRemoteCommand tmux\nLogLevel DEBUG3\n"
        "PermitLocalCommand yes\nLocalCommand touch ran\n"
        "LocalForward 1 localhost:1\nExitOnForwardFailure yes\n"
        "ControlMaster auto\nControlPath ~/master-%C\nControlPersist 300\n"
    )
    logins.write(STORE, ".ssh/config", config)

    assert try_hosts(logins, "host0", *SYSTEM) == {"host0": REACHED}
    assert [name for name in files(logins.home(STORE)) if ".ssh" not in name] == []
    assert not logins.processes(STORE)


def test_hosts_fail_alone_with_sshs_reason_and_nothing_prompts(logins):
    config = (
        "Host closed\nPort 2\nHost silent\nPort 2200\nConnectTimeout 1\nHost stranger\nUser bob\n"
        "Host jumped\nProxyJump host0\nHost unvouched\nProxyJump bastion\n"
        "Host bastion\nUserKnownHostsFile /dev/null\n"
        "Host host0\nHostName host0\nControlMaster auto\nControlPath ~/master\n"
        "Host *\nHostName host1\n"
    )
    logins.write(STORE, ".ssh/config", config)
    prompt = logins.write(STORE, "prompt", "#!/bin/sh\ntouch prompted\n", 0o700)
    variables = {"SSH_ASKPASS": prompt, "DISPLAY": ":9"}
    hosts = ("closed", "silent", "stranger", "unvouched", "jumped", "ana@jumped")

    with silent_server(logins, "host1", 2200):
        lines = try_hosts(logins, *hosts, *SYSTEM, status=1, environment=variables)

    assert lines["jumped"] == lines["ana@jumped"] == REACHED
    assert "Connection refused" in lines["closed"]
    assert "timed out" in lines["silent"]
    assert "Permission denied" in lines["stranger"]
    assert "ssh failed: Host key verification failed" in lines["unvouched"]
    assert not (logins.home(STORE) / "prompted").exists()
    eventually(lambda: not logins.processes(STORE))


@pytest.mark.extended
def test_a_killed_watch_leaves_no_process_here_or_on_the_node(only_jobs, logins):
    job = (sys.executable, "-uc", "import time; print(); time.sleep(300)")
    command = ["telemetry", "watch", "--hosts", "host0", *SYSTEM]
    with running(logins, "host0", "env", "RANK=0", "WORLD_SIZE=1", *job) as trainer:
        with logins.start(STORE, command, stderr=subprocess.PIPE) as watch:
            said = watch.stderr.readline()
            watch.kill()

        assert said.startswith(b"Watching host0")
        eventually(lambda: not logins.processes(STORE))
        eventually(lambda: list(logins.processes("host0")) == [trainer.pid])
