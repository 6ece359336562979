"""`telemetry watch`. The analysis is imported only once the recording has ended."""

import argparse
import shlex
import signal
import sys
import tempfile
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from collectors.launchers.naming import timed_run_id
from collectors.storage.recording import SILENT_SECONDS, default_home
from collectors.watch.choice import short_command
from collectors.watch.folder import WatchFolder
from collectors.watch.records import Found, Update, WatchError
from telemetry.cli.watch_hosts import HostWatchers, WatchEnded
from telemetry.cli.watch_log import WatchedLog
from telemetry.cli.watch_view import LiveView
from telemetry.errors import TelemetryError
from telemetry.importers.follower import POLL_SECONDS
from telemetry.text.units import counted, duration

TICK_SECONDS = 0.1
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _WatchSession:
    """Writes what all the hosts' watchers report into one recording."""

    def __init__(self, options: argparse.Namespace, run_id: str, home: Path) -> None:
        self._run_id, self._home, self._seconds = run_id, home, options.seconds
        self._watchers = HostWatchers(options)
        self._log = options.log and WatchedLog(Path(options.log).expanduser(), options.pattern)
        self._view = LiveView(self._watchers.hosts, options.seconds)
        self._awaited = set(self._watchers.hosts)
        self._open: dict[str, WatchFolder] = {}
        self._last_report_at: dict[str, float] = {}
        self._is_stopped = self._is_time_up = False
        self.found: dict[str, Found] = {}
        self.has_failed = False

    def record(self) -> None:
        usual = {number: signal.signal(number, self._stop) for number in STOP_SIGNALS}
        try:
            self._watchers.start()
            # Once any host has finished, stop waiting for hosts that never began.
            while not self._is_stopped and (self._open if self._is_time_up else self._awaited):
                if report := self._watchers.next(POLL_SECONDS if self._log else TICK_SECONDS):
                    self._handle_report(*report)
                else:
                    self._end_silent_hosts()
                if self._log:
                    self._log.poll()
                self._view.draw()
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)
            self._watchers.stop(*self._watchers.hosts)
            self._view.clear()
        if self._log:
            self._log.close()
        for host in sorted(self._awaited):
            self._end(host, "" if host in self._open else "stopped before its watch had begun.")

    def _stop(self, *_: object) -> None:
        self._is_stopped = True

    def _end_silent_hosts(self) -> None:
        now = time.monotonic()
        for host in [
            host for host in self._open if now - self._last_report_at[host] > SILENT_SECONDS
        ]:
            self._end(host, f"no sample for {SILENT_SECONDS} s. Those before are kept.")

    def _handle_report(self, host: str, report: Found | Update | WatchEnded) -> None:
        self._last_report_at[host] = time.monotonic()
        try:
            if isinstance(report, Found):
                self._begin(host, report)
            elif isinstance(report, Update):
                self._add(host, report)
            else:
                self._is_time_up |= not report.failure
                self._end(host, report.failure)
        except WatchError as error:
            self._end(host, str(error))
        except OSError as error:
            self._open.pop(host, None)
            self._end(host, f"cannot write to {self._home}: {error.strerror}.")

    def _begin(self, host: str, found: Found) -> None:
        if any(found.node == other.node for other in self.found.values()):
            found = replace(found, node=host)  # Nodes from one image may all be `localhost`.
        # All hosts share one start time. Otherwise a host that is lost before the next one begins
        # would count as an earlier attempt.
        found = replace(found, started=next(iter(self.found.values()), found).started)
        self._open[host] = WatchFolder(self._home, self._run_id, found)
        self.found[host] = found
        count, size = len(found.ranks), found.world_size
        ranks = f"{count} of {size} ranks, " if size > count else f"{counted(count, 'rank')}, "
        self._view.say(
            f"Watching {host} for {duration(self._seconds)}: {ranks * bool(count)}"
            f"pid {found.pid}, {short_command(found.command)}"
        )
        for note in found.notes:
            self._view.say(note)
        if self._log:
            self._log.begin(self._open[host].append)
        elif found.output and not self._watchers.is_remote:
            self._view.say(f"If it prints its steps, add --log {shlex.quote(found.output)}")

    def _add(self, host: str, update: Update) -> None:
        self._open[host].add(update)
        if update.has_job_ended:
            passed = duration(update.time - self.found[host].started)
            self._view.say(f"The job on {host} ended after {passed} of watching.")
        else:
            self._view.show_load(host, update.load)

    def _end(self, host: str, failure: str) -> None:
        self._watchers.stop(host)
        self._awaited.discard(host)
        self._view.show_state(host, "failed" if failure else "done")
        if folder := self._open.pop(host, None):
            folder.end()
        if failure:
            self.has_failed = True
            self._view.say(f"telemetry: {f'{host}: ' * self._watchers.is_remote}{failure}")


def main(options: argparse.Namespace) -> int:
    if options.pattern and not options.log:
        options.usage_error("--pattern goes with --log")
    run_id = options.run_id or timed_run_id()
    home = default_home()
    watch = _WatchSession(options, run_id, home)
    _check_writable(home)
    watch.record()
    if watch.found:
        _print_verdict(run_id, home)
    return int(watch.has_failed)


def _check_writable(home: Path) -> None:
    try:
        home.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        raise TelemetryError(
            f"cannot write to {home}: {error.strerror}. Set TELEMETRY_HOME to another folder."
        ) from None


def _print_verdict(run_id: str, home: Path) -> None:
    if find_spec("pandas") is None:  # `fleet deploy` puts only the node's side here.
        words = shlex.join(["--", run_id] if run_id.startswith("-") else [run_id])
        print(f"For the verdict, fetch it and run: telemetry diagnose {words}", file=sys.stderr)
        return
    from telemetry.analysis import diagnose
    from telemetry.stores.recordings.store import Recordings
    from telemetry.text import report
    from telemetry.text.report import text_width

    if sys.stdout.isatty():
        print()
    print(report.render(diagnose(Recordings(home).load(run_id)), text_width()))
