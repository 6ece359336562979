"""A site as its operator sets it up: real Slurm, a collector with no privilege, and Prometheus."""

import json
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from collectors.exporter import DEFAULT_PORT
from tests import servers
from tests.commands import eventually
from tests.testbed import slurm, sshd
from tests.testbed.accounting import accounting
from tests.testbed.cluster import STORE
from tests.testbed.troubles import running

NODE, URL = "host0", "http://127.0.0.1:9090"
QUIET = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)


@dataclass
class OperatedSite:
    logins: sshd.Logins
    variables: dict

    def run(self, *command, user=sshd.USER):
        return self.logins.run(STORE, *command, environment=self.variables, user=user)

    def submit(self, line, *options, user=sshd.USER):
        """Submits a shell line to the collector's node, and returns the job's id."""
        words = ["sbatch", "--parsable", f"--nodelist={NODE}", "--output=/dev/null", "--chdir=/tmp"]
        answer = self.run(*words, *options, "--wrap", line, user=user)
        assert answer.returncode == 0, answer.stderr
        return answer.stdout.strip()

    def telemetry(self, *words):
        return self.run("telemetry", *words, "--prometheus", URL, user=sshd.SERVICE_USER)

    def diagnosis(self, job):
        answer = self.telemetry("diagnose", "--json", job)
        assert answer.returncode == 0, answer.stderr
        return json.loads(answer.stdout)

    def states(self):
        """Returns the state of each listed run, by its id."""
        rows = map(str.split, self.telemetry("runs").stdout.splitlines()[1:])
        return {row[0]: row[-3] for row in rows}


@contextmanager
def operated_site(cluster, collector_variables=(), has_accounting=False, **slurm_options):
    """Only one host has a collector, as the testbed's hosts see each other's processes."""
    with ExitStack() as stack:
        logins = stack.enter_context(sshd.Logins(cluster, shared_home=True))
        if has_accounting:
            slurm_options["more_config"] = stack.enter_context(accounting(logins))
        variables = stack.enter_context(slurm.Slurm(logins, **slurm_options)).variables
        target = f"{NODE}:{DEFAULT_PORT}"
        collector = logins.start(
            NODE,
            ["telemetry", "collect", "--listen", target],
            variables | dict(collector_variables),
            user=sshd.SERVICE_USER,
            **QUIET,
        )
        stack.enter_context(running(collector))
        address = URL.partition("//")[2]
        command = servers.prometheus_command(logins.folder / "prometheus", address, [target])
        stack.enter_context(running(cluster.start(STORE, command, **QUIET)))
        site = OperatedSite(logins, variables)
        recent = ("diagnose", "--nodes", NODE, "--start", "-1m")
        eventually(lambda: site.telemetry(*recent).returncode == 0, 60)
        yield site
