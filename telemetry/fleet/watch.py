"""Watches a job on a host, over SSH. The host keeps nothing: each sample is sent as it is taken."""

import base64
import time
from collections.abc import Iterator, Sequence

from collectors.watch.records import Found, Update
from telemetry.fleet.bundle import Psutil, bundle_for
from telemetry.fleet.node.records import Platform
from telemetry.fleet.remote import Remote


def watch_on(
    remote: Remote, builds: Sequence[Psutil], pids: Sequence[int], seconds: float, flag: str
) -> Iterator[Found | Update]:
    """Runs `collectors.watch.watcher.watch` on a host. To stop it early, close the connection."""
    bundle = bundle_for(Platform(**remote.call("platform")), builds)
    remote.call("load", data=base64.b64encode(bundle.data).decode())
    reports = remote.stream("watch", pids=pids, seconds=seconds, flag=flag, now=time.time())
    yield Found(**next(reports))
    yield from (Update(**each) for each in reports)
