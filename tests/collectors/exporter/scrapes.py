"""Starts the real `telemetry collect` on a free loopback port, and scrapes it."""

import re
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import requests
from prometheus_client.parser import text_string_to_metric_families

from collectors.exporter.server import Server
from tests.collectors.exporter.spools import Shown
from tests.commands import TELEMETRY


def get(url, **options):
    with requests.Session() as session:
        session.trust_env = False  # No proxy, and no password from ~/.netrc.
        return session.get(url, timeout=30, **options)


def parsed(text):
    families = text_string_to_metric_families(text)
    return Shown(sample[:3] for family in families for sample in family.samples)


@dataclass
class Running:
    url: str
    process: subprocess.Popen | None = None

    @property
    def address(self):
        return self.url.partition("//")[2]

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def get(self, path="/metrics", **options):
        return get(self.url + path, **options)

    def scrape(self):
        return parsed(self.get().text)

    def stop(self):
        """What it has printed since it began to serve."""
        self.process.terminate()
        return self.process.stderr.read()


@contextmanager
def collecting(*flags, listen=("--listen", "127.0.0.1:0"), command=(TELEMETRY,), **options):
    words = [*command, "collect", *listen, *map(str, flags)]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            lines = []
            for line in process.stderr:
                lines.append(line)
                if line.startswith("Serving"):
                    break
            found = re.search(r" at (\S+)/metrics$", "".join(lines))
            assert found, lines
            yield Running(found[1], process)
        finally:
            process.kill()


@contextmanager
def serving(collector, **options):
    """In this process, for a collector with sources of the test's own."""
    with Server(("127.0.0.1", 0), collector, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield Running(f"http://127.0.0.1:{server.server_address[1]}")
        finally:
            server.shutdown()
