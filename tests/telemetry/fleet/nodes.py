"""Looks at the testbed's nodes from outside the product."""

import subprocess
import sys
from contextlib import contextmanager

from tests.testbed.cluster import STORE

ROOT = ".local/lib/telemetry-fleet"
CLIENTS = ("paramiko", "system")
REACHED = "nothing to remove"
FETCH = """
import ssl, sys, urllib.request as web
url, header, authority = sys.argv[1:]
context = ssl.create_default_context(cafile=authority) if authority else None
request = web.Request(url, headers={"Authorization": header} if header else {})
try:
    print(web.urlopen(request, timeout=30, context=context).read().decode())
except OSError as error:
    print(error)
"""


@contextmanager
def running(logins, host, *command):
    """A process of the user's that prints a line once it is ready."""
    with logins.start(host, command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def silent_server(logins, host, port):
    script = (
        f"import socket, time; s = socket.create_server(('', {port})); print(); time.sleep(300)"
    )
    return running(logins, host, sys.executable, "-uc", script)


def scrape(logins, url, authorization="", authority=""):
    """The page, or why there is none, as Prometheus on `store` would find it."""
    return logins.run(STORE, sys.executable, "-c", FETCH, url, authorization, authority).stdout


def collectors(logins, host):
    return [pid for pid, line in logins.processes(host).items() if " collect " in line]


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(str(path.relative_to(folder)) for path in found)


def public(logins, host, kind="ed25519"):
    return logins.host_key(host, kind).with_suffix(".pub").read_text()


def try_hosts(logins, *words, status=0, **options):
    """`remove` is the action that succeeds on a bare node."""
    return results(logins.fleet("remove", *words, **options), status)


def results(answer, status=0):
    """Each host's line."""
    assert answer.returncode == status, answer.stdout + answer.stderr
    assert "Traceback" not in answer.stdout + answer.stderr
    return dict(line.split(maxsplit=1) for line in answer.stdout.splitlines())
