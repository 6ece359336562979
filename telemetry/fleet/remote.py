"""Runs `telemetry.fleet.node` on a host, with the host's own Python, and calls its functions."""

import base64
import json
import os
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from telemetry.errors import TelemetryError
from telemetry.fleet.bundle import OLDEST_PYTHON, Psutil, bundle_for, node_program
from telemetry.fleet.node.layout import PYTHON_FILE, ROOT
from telemetry.fleet.node.records import REPLY_PREFIX, Platform
from telemetry.fleet.routes import Route
from telemetry.fleet.shell import RemoteShell

PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(16, 8, -1)), "python")

# The current folder leaves the import path first. The zip's file has no name, so nothing stays
# behind.
LOAD = (
    "import sys;sys.path.remove('');import tempfile;i=sys.stdin.buffer;f=tempfile.TemporaryFile();"
    'f.write(i.read(int(i.readline())));f.flush();sys.path.insert(0,"/proc/self/fd/%d"%f.fileno());'
    "from telemetry.fleet.node.calls import serve;serve()"
)
# Any Python can run the test in it. The one of the last deploy is tried first. The braces make the
# shell read all of it before it answers, so that what is sent next is left for Python.
START_PYTHON = f"""{{
[ "$(uname -s)" = Linux ] || {{ echo "{REPLY_PREFIX}system $(uname -s)"; exit; }}
[ $# -gt 0 ] || set -- "$(cat "$HOME/{ROOT}/nodes/$(uname -n)/{PYTHON_FILE}" 2>/dev/null)" \
    {" ".join(PYTHONS)}
seen=
for python do
    case $python in "~/"*) python=$HOME/${{python#??}} ;; esac
    found=$("$python" -E -c 'import sys
fits = sys.version_info >= {OLDEST_PYTHON}
print(sys.executable if fits else sys.version.split()[0])
sys.exit(not fits)' 2>/dev/null </dev/null) &&
        echo "{REPLY_PREFIX}started" && exec "$found" -E -c {shlex.quote(LOAD)}
    seen=${{seen:-$found}}
done
echo "{REPLY_PREFIX}old $seen"
exit
}}
"""


class Remote:
    """Calls functions on a node.

    Arguments travel as JSON on standard input, so no shell or process list sees them.
    """

    def __init__(self, route: Route, shell: RemoteShell, python: str | None = None) -> None:
        self.route, self._shell = route, shell
        _start_python(shell, python)
        shell.send(b"%d\n%b" % (len(node_program()), node_program()))

    def stream(self, function: str, **arguments: Any) -> Iterator[Any]:
        """Calls a generator on the node, and yields its values. It must be read to its end."""
        self._shell.send(json.dumps([function, arguments]).encode() + b"\n")
        while True:
            kind, value = json.loads(self._shell.read(REPLY_PREFIX.encode()))
            if kind == "error":
                raise TelemetryError(value)
            if kind == "end":
                return
            yield value

    def call(self, function: str, **arguments: Any) -> Any:
        (value,) = self.stream(function, **arguments)
        return value

    def install(self, builds: Sequence[Psutil]) -> str:
        """Copies the bundle that fits the node unless it is there already, and gives its name."""
        bundle = bundle_for(Platform(**self.call("platform")), builds)
        if not self.call("claim_release", name=bundle.name):
            self.call("unpack", name=bundle.name, data=base64.b64encode(bundle.data).decode())
        return bundle.name


def _start_python(shell: RemoteShell, chosen: str | None) -> None:
    """Replaces the shell with a Python that waits for the node's program."""
    shell.send(os.fsencode(f"set -- {shlex.quote(chosen) if chosen else ''}\n{START_PYTHON}"))
    kind, _, value = os.fsdecode(shell.read(REPLY_PREFIX.encode())).partition(" ")
    if kind == "started":
        return
    if kind == "system":
        raise TelemetryError(f"it runs {value}, and a node must run Linux.")
    found = f"its Python is {value}" if value else f"it has no {chosen or 'python3'} that runs"
    raise TelemetryError(
        f"{found}, and telemetry needs {'.'.join(map(str, OLDEST_PYTHON))} or newer. Nothing was "
        "copied. Name another with --python PATH; a conda or module one will do."
    )
