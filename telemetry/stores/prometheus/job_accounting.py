"""Asks Slurm's accounting, through `sacct`, for the jobs that no collector of ours has seen."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from collectors.allocations.slurm import ask_slurm, state_of_run
from collectors.probe.faults import log_error, suppress, warn
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.text.hosts import expand_hosts

FIELDS = "JobID,JobIDRaw,User,Account,State,Start,End,NodeList,AllocTRES"
TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class AccountedJob:
    run_id: str  # As its user knows it: 48213 or 48210_3.
    job_id: str  # Its own number, which a prolog gives to dcgm-exporter.
    owner: str
    account: str
    state: str
    span: Span
    nodes: tuple[str, ...]
    cores: int
    gpu_count: int | None  # None unless the site accounts for GPUs, and the job has some.


def accounted_jobs(
    span: Span, job: str | None = None, nodes: Sequence[str] = ()
) -> list[AccountedJob]:
    """Returns each start of the jobs that ran in a span. It is empty if Slurm does not answer."""
    start, end = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(each)) for each in span)
    command = ["sacct", "--allusers", "--allocations", "--duplicates", "--parsable2", "--noheader"]
    command += [f"--format={FIELDS}", f"--starttime={start}", f"--endtime={end}"]
    command += [f"--jobs={job}"] if job else []
    command += [f"--nodelist={','.join(nodes)}"] if nodes else []
    try:
        answer = ask_slurm(command, TIMEOUT_SECONDS, TZ="UTC")
    except OSError as error:  # This machine is no part of a Slurm cluster.
        log_error(error)
        return []
    except subprocess.TimeoutExpired:
        warn(f"sacct did not answer within {TIMEOUT_SECONDS} s. Ask for less with a later --start.")
        return []
    except subprocess.CalledProcessError as error:
        if "storage is disabled" not in error.stderr:
            warn(f"sacct failed: {' '.join(error.stderr.split())[:200]}")
        return []
    return list(parse_jobs(answer, span))


def parse_jobs(text: str, span: Span) -> Iterator[AccountedJob]:
    """Parses `sacct`'s lines. It leaves out jobs that never started, or not within the span."""
    for line in text.splitlines():
        with suppress(ValueError, KeyError, TelemetryError):
            run_id, job_id, owner, account, state, start, end, nodes, resources = line.split("|")
            counts = dict(each.split("=") for each in resources.split(","))
            lived = Span(float(start), float(end) if end.isdecimal() else span.end)
            if lived.seconds > 0 and lived.end > span.start and lived.start < span.end:
                yield AccountedJob(
                    run_id=run_id,
                    job_id=job_id,
                    owner=owner,
                    account=account,
                    state=state_of_run(state.partition(" ")[0]),  # As in "CANCELLED by 1001".
                    span=lived,
                    nodes=tuple(expand_hosts(nodes)),
                    cores=int(counts["cpu"]),
                    gpu_count=int(counts["gres/gpu"]) if "gres/gpu" in counts else None,
                )
