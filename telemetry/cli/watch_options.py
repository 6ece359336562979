"""The flags of `telemetry watch`."""

import argparse
from collections.abc import Callable

from telemetry.cli.fleet_options import add_psutil_wheel, add_ssh_options
from telemetry.cli.import_options import Checked, add_pattern
from telemetry.text import parsing

LONGEST_SECONDS = 86_400


def _length(text: str) -> float:
    if (seconds := parsing.positive_seconds(text)) > LONGEST_SECONDS:
        raise ValueError("a watch lasts a day at most; `collect` is for longer")
    return seconds


def _pids(text: str) -> list[tuple[str, int]]:
    """Parses `PID` or `HOST=PID` words into (host, pid) pairs. A missing host is ''."""
    pairs = [word.rpartition("=")[::2] for word in text.replace(",", " ").split()]
    if not pairs or not all(pid.isdecimal() and len(pid) < 10 for _, pid in pairs):
        raise ValueError(f"{text!r} is not a process id, such as 4242 or gpu1=4242")
    return [(host, int(pid)) for host, pid in pairs]


def add_watch_options(
    parser: argparse.ArgumentParser, run_id: Callable[[str], str], checked: Checked
) -> None:
    add, length = parser.add_argument, checked(_length)
    add("--for", dest="seconds", type=length, default=60.0, metavar="TIME", help="default: 60s")
    add("--run-id", type=run_id, metavar="ID", help="for the recording (default: the time)")
    add(
        "--pid",
        type=checked(_pids),
        action="extend",
        default=[],
        metavar="PID",
        help="any process of the job, if several jobs run; with --hosts, HOST=PID",
    )
    add("--log", metavar="FILE", help="the job's output, to read step times from")
    add_pattern(add, checked)
    hosts = parser.add_argument_group("other nodes, over SSH")
    text = "names, ssh aliases, or a range: gpu[01-16]"
    hosts.add_argument("--hosts", action="append", default=[], metavar="A,B", help=text)
    add_ssh_options(hosts)
    add_psutil_wheel(hosts)
