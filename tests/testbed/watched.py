"""A testbed cluster with real collectors and exporters on its hosts, and real servers scraping."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

from collectors.exporter import DEFAULT_PORT
from collectors.storage.recording import STEP_FILES
from telemetry.stores.recordings.step_files import StepFile
from tests import servers
from tests.commands import TELEMETRY, eventually
from tests.testbed.cluster import STORE
from tests.testbed.troubles import running

NODE_EXPORTER = "node_exporter"  # A Prometheus that scrapes nothing else.
PORTS = {"1s": 9001, "15s": 9015, "60s": 9060, "victoria": 8428, NODE_EXPORTER: 9090}
EXPORTED = ("cpu", "diskstats", "netclass", "netdev", "pressure", "time", "uname")
UP = """
import json, sys, urllib.request
answer = urllib.request.urlopen(sys.argv[1] + "/api/v1/query?query=up")
print(len(json.load(answer)["data"]["result"]))
"""


class Watched(ExitStack):
    """The servers run on `store`, and so does the command line that asks them."""

    def __init__(self, cluster, folder, kinds):
        super().__init__()
        self.cluster, self.folder, self.kinds = cluster, folder, kinds
        self.spool = folder / "spool"
        self.processes = {}

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            for host in self.cluster.hosts:
                if set(self.kinds) - {NODE_EXPORTER}:
                    self.start(host)
                if NODE_EXPORTER in self.kinds:
                    exporter = servers.program("prometheus-node-exporter", "node_exporter")
                    flags = [f"--collector.{name}" for name in ("disable-defaults", *EXPORTED)]
                    self._run(host, [exporter, *flags])
            for kind in self.kinds:
                self.start(kind)
            for kind in set(self.kinds) & {"1s", NODE_EXPORTER}:
                eventually(lambda kind=kind: self._is_scraping(kind), 60)
            undo.pop_all()
        return self

    def start(self, name):
        """A host's collector, or a server."""
        if name in self.cluster.hosts:
            command = [TELEMETRY, "collect", "--listen", f"{name}:{DEFAULT_PORT}"]
            self.processes[name] = self._run(name, command)
            return
        port = 9100 if name == NODE_EXPORTER else DEFAULT_PORT
        build = servers.victoria_command if name == "victoria" else servers.prometheus_command
        targets = [f"{host}:{port}" for host in self.cluster.hosts]
        interval = name if name.endswith("s") else "1s"
        command = build(self.folder / name, f"127.0.0.1:{PORTS[name]}", targets, interval)
        self.processes[name] = self._run(STORE, command)

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def diagnosis(self, kind, *words):
        """None while the server has nothing to say."""
        command = [TELEMETRY, "diagnose", "--json", "--prometheus", self._url(kind), *words]
        output = self._output(command)
        return json.loads(output) if output else None

    def whole_diagnosis(self, kind, run_id, steps):
        def whole():
            found = self.diagnosis(kind, run_id)
            is_whole = found and found["steps"]["count"] == steps
            return found if is_whole and self._has_ended(kind, run_id) else time.sleep(2)

        return eventually(whole, 150)

    def while_stepping(self, home):
        """The flags that choose the nodes and times of the run that is recorded in `home`."""
        ends = StepFile.open(next(home.rglob(STEP_FILES))).windows()["end"]
        times = ["--start", f"{ends.min():.3f}", "--end", f"{ends.max():.3f}"]
        return ["--nodes", ",".join(self.cluster.hosts), *times]

    def telemetry(self, kind, *words, home=None):
        environment = {**os.environ, "TELEMETRY_HOME": str(home or self.folder / "home")}
        return self._output([TELEMETRY, *words, "--prometheus", self._url(kind)], env=environment)

    def _has_ended(self, kind, run_id):
        rows = (line.split() for line in self.telemetry(kind, "runs").splitlines())
        return any(row[0] == run_id and "finished" in row for row in rows)

    def _is_scraping(self, kind):
        return self._output([sys.executable, "-c", UP, self._url(kind)]).strip() not in ("", "0")

    def _url(self, kind):
        return f"http://127.0.0.1:{PORTS[kind]}"

    def _output(self, command, **options):
        with open(self.folder / "log", "ab") as log:
            process = self.cluster.start(
                STORE, command, stdout=subprocess.PIPE, stderr=log, **options
            )
        return process.communicate()[0].decode()

    def _run(self, host, command):
        environment = {**os.environ, "TELEMETRY_SPOOL": str(self.spool)}
        with open(self.folder / "log", "ab") as log:
            process = self.cluster.start(host, command, env=environment, stdout=log, stderr=log)
        return self.enter_context(running(process))


def share_gap(one, other):
    return max(abs(one["shares"][name] - other["shares"][name]) for name in one["shares"])
