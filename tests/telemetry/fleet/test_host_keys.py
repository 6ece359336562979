"""Both clients trust a host's key exactly where OpenSSH does, and every printed repair works."""

import subprocess

import pytest

from tests.telemetry.fleet.nodes import CLIENTS, REACHED, public, results, running, try_hosts
from tests.testbed.cluster import STORE

# It answers as FreeIPA's helper does, and only if it is given the tokens that ssh gives.
DIRECTORY = """#!/bin/sh
case "$2 $3 $4" in
    "ORDER NONE NONE" | "HOSTNAME ssh-ed25519 SHA256:"*) grep "^$1 " "$HOME/$5" || true ;;
    *) exit 1 ;;
esac
"""
ASK = "KnownHostsCommand {home}/directory %H %I %t %f"
# For each alias of host0: its ssh_config, its own known_hosts, and whether ssh logs in.
SITES = {
    "hyperpod": ("UserKnownHostsFile /dev/null\nStrictHostKeyChecking no", "", True),
    "warewulf": ("StrictHostKeyChecking no", "", True),
    "warewulf-reimaged": ("StrictHostKeyChecking no", "host0 {wrong}", True),
    "accept-new": ("StrictHostKeyChecking accept-new", "", True),
    "accept-hashed": ("StrictHostKeyChecking accept-new\nHashKnownHosts yes", "", True),
    "accept-changed": ("StrictHostKeyChecking accept-new", "host0 {wrong}", False),
    "accept-other-kind": ("StrictHostKeyChecking accept-new", "host0 {wrong_kind}", False),
    "accept-port": ("StrictHostKeyChecking accept-new\nPort 2400", "host0 {wrong}", True),
    "accept-no-file": ("UserKnownHostsFile none\nStrictHostKeyChecking accept-new", "", False),
    "strict": ("StrictHostKeyChecking yes", "", False),
    "forgetful": ("UserKnownHostsFile /dev/null", "", False),
    "freeipa": (f"{ASK} 'right keys'", "", True),
    "freeipa-wrong": (f"{ASK} wrong-keys", "", False),
    "freeipa-down": ("KnownHostsCommand /bin/false", "host0 {right}", False),
    "revoked-list": ("RevokedHostKeys {home}/revoked", "host0 {right}", False),
    "revoked-krl": ("RevokedHostKeys {home}/revoked.krl", "host0 {right}", False),
    "others-revoked": ("RevokedHostKeys {home}/others.krl", "host0 {right}", True),
    "jumped": ("ProxyJump warewulf", "host0 {right}", True),
}


def configure(logins, sites):
    """Makes each site an alias of host0, with a known_hosts of its own."""
    values = {
        "home": logins.home(STORE),
        "right": public(logins, "host0"),
        "wrong": public(logins, "host1"),
        "wrong_kind": public(logins, "host1", "ecdsa"),
    }
    config = ""
    for name, (lines, known, *_) in sites.items():
        config += f"Host {name}\n{lines.format(**values)}\nUserKnownHostsFile ~/known/{name}\n"
        logins.write(STORE, f"known/{name}", known.format(**values))
    logins.write(STORE, "config", f"{config}Host *\nHostName host0\n")
    logins.write(STORE, "directory", DIRECTORY, 0o700)
    logins.write(STORE, "right keys", f"host0 {values['right']}")
    logins.write(STORE, "wrong-keys", f"host0 {values['wrong']}")


def stored_keys(logins, name):
    """Returns host0's lines in a site's known_hosts, with any hash cut down to its mark."""
    file = logins.home(STORE) / "known" / name
    finds = (["ssh-keygen", "-q", "-f", file, "-F", host] for host in ("host0", "[host0]:2400"))
    found = "".join(subprocess.run(find, capture_output=True, text=True).stdout for find in finds)
    return [(line[:3], *line.split()[1:3]) for line in found.splitlines()]


@pytest.fixture(scope="module")
def openssh_results(servers):
    """What ssh itself does at each site, as {name: (it logged in, the keys that it left)}."""
    servers.serve("host0", 2400)
    prepare(servers)
    options = "-F config -o BatchMode=yes -o UpdateHostKeys=no"
    script = f'for name do ssh {options} "$name" echo "$name"; done'
    reached = servers.run(STORE, "sh", "-c", script, "sh", *SITES).stdout.split()
    return {name: (name in reached, stored_keys(servers, name)) for name in SITES}


def prepare(logins):
    logins.reset()
    configure(logins, SITES)
    logins.write(STORE, "revoked", public(logins, "host0"))
    logins.write(STORE, "others", public(logins, "host1"))
    logins.run(STORE, "sh", "-c", "for f in revoked others; do ssh-keygen -kf $f.krl $f; done")


@pytest.mark.parametrize("client", CLIENTS)
def test_keys_are_trusted_and_stored_as_openssh_does_it(servers, openssh_results, client):
    prepare(servers)
    with (servers.home(STORE) / "config").open("a") as config:
        config.write("UpdateHostKeys no\n")

    answer = servers.fleet("remove", *SITES, "--ssh-config", "config", "--ssh", client)

    lines = results(answer, 1)
    assert {name: reached for name, (reached, _) in openssh_results.items()} == {
        name: reached for name, (*_, reached) in SITES.items()
    }
    assert {n: (lines[n] == REACHED, stored_keys(servers, n)) for n in SITES} == openssh_results
    (warning,) = (line for line in answer.stderr.splitlines() if "has changed" in line)
    assert warning.startswith("telemetry: warewulf-reimaged: ")


@pytest.mark.parametrize("client", CLIENTS)
def test_each_printed_repair_works_and_none_is_printed_that_would_not(logins, client):
    repairable = {
        "unknown": ("StrictHostKeyChecking yes", ""),
        "changed": ("", "host0 {wrong}"),
        "changed-twice": ("UserKnownHostsFile ~/known/changed-twice ~/wrong-too", "host0 {wrong}"),
    }
    advice = {
        "forgetful": ("UserKnownHostsFile /dev/null", "", "cannot store a key in /dev/null"),
        "no-file": ("UserKnownHostsFile none", "", "cannot store a key in none"),
        "no-folder": ("UserKnownHostsFile ~/missing/file", "", "cannot store a key in"),
        "site-wide": ("GlobalKnownHostsFile {home}/roots", "", "an administrator must replace"),
        "directory": (f"{ASK} wrong-keys", "", "in what KnownHostsCommand prints"),
    }
    configure(logins, repairable | advice)
    logins.write(STORE, "wrong-too", f"host0 {public(logins, 'host1')}")
    (logins.home(STORE) / "roots").write_text(f"host0 {public(logins, 'host1')}")
    flags = ("--ssh-config", "config", "--ssh", client)

    lines = try_hosts(logins, *repairable, *advice, *flags, status=1)
    repair(logins, *(lines[name] for name in repairable))

    assert "its host key has changed" in lines["changed"]
    assert try_hosts(logins, *repairable, *flags) == dict.fromkeys(repairable, REACHED)
    for name, (*_, words) in advice.items():
        assert words in lines[name]
        assert "run: " not in lines[name]


def test_a_new_key_gets_a_line_of_its_own(logins):
    logins.write(STORE, ".ssh/known_hosts", f"host1 {public(logins, 'host1').strip()}")
    logins.write(STORE, "accept", "StrictHostKeyChecking accept-new\n")

    try_hosts(logins, "host0", "--ssh-config", "accept")

    assert try_hosts(logins, "host[0-1]") == {"host0": REACHED, "host1": REACHED}


def test_the_repair_stores_the_key_though_a_master_connection_is_open(logins):
    logins.write(STORE, ".ssh/config", "ControlPath ~/master\n")
    with running(logins, STORE, "ssh", "-M", "host0", "echo; exec sleep 300"):
        logins.write(STORE, ".ssh/known_hosts", "")

        repair(logins, try_hosts(logins, "host0", status=1)["host0"])

        assert try_hosts(logins, "host0") == {"host0": REACHED}


def repair(logins, *lines):
    """Types the command that ends each line, and answers yes to its question."""
    yes = logins.write(STORE, "yes", "#!/bin/sh\necho yes\n", 0o700)
    answers = {"SSH_ASKPASS": yes, "SSH_ASKPASS_REQUIRE": "force"}
    commands = " && ".join(line.partition("run: ")[2] for line in lines)
    answer = logins.run(STORE, "sh", "-c", commands, environment=answers)
    assert answer.returncode == 0, answer.stderr
