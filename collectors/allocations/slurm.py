"""Asks Slurm's controller what it has given a job. Any user may, unless PrivateData hides jobs."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Set
from pathlib import Path

import psutil

from collectors.allocations.description import JobDescription
from collectors.probe.faults import log_error, suppress
from collectors.sources.kernel import attribute

STEP_DAEMON = "slurmstepd"
TIMEOUT_SECONDS = 5.0
RETRY_SECONDS = 60.0  # After a timeout, so that a busy controller is left in peace.
PATIENCE_SECONDS = 300.0  # For so long a job waits for that, rather than lack its resources.
STATES = {
    **dict.fromkeys(("RUNNING", "CONFIGURING", "COMPLETING", "SUSPENDED", "STOPPED"), "running"),
    **dict.fromkeys(("FAILED", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL"), "failed"),
    "COMPLETED": "finished",
}
MIG_SLICE = re.compile(r"\dg\.\d+gb")


HoldsThisNode = Callable[[str], bool]  # Of a list of nodes, such as gpu[01-04].


class Slurm:
    def __init__(self, holds_this_node: HoldsThisNode) -> None:
        self._holds_this_node = holds_this_node
        self._timed_out_at = -RETRY_SECONDS

    def describe(self, name: str, pids: Set[int]) -> JobDescription | None:
        if not (own := self.own_processes(pids)):
            return None  # It is only being started, or cleared away.
        job = _job_number(name, pids)
        if found := self._ask(job):
            return found
        found = _describe_from_processes(job, own)
        is_young = found and time.time() - found.started < PATIENCE_SECONDS
        return None if self._is_busy and is_young else found

    def own_processes(self, pids: Set[int]) -> Set[int]:
        return {pid for pid in pids if attribute(Path(f"/proc/{pid}/comm")) != STEP_DAEMON}

    def state_of(self, job: JobDescription) -> str:
        if (now := self._ask(job.job_id)) is None:
            return "running" if self._is_busy else "finished"
        is_requeued = now.state == "running" and now.started > job.started
        return "killed" if is_requeued else now.state

    @property
    def _is_busy(self) -> bool:
        return time.monotonic() - self._timed_out_at < RETRY_SECONDS

    def _ask(self, job: str) -> JobDescription | None:
        """Returns a job's part on this node, or None if Slurm does not say."""
        if self._is_busy:
            return None
        try:
            answer = ask_slurm(["scontrol", "--details", "show", "job", job], TIMEOUT_SECONDS)
            return parse_job(answer, job, self._holds_this_node)
        except (OSError, subprocess.SubprocessError, ValueError) as error:
            if isinstance(error, subprocess.TimeoutExpired):
                self._timed_out_at = time.monotonic()
            log_error(error)
            return None


def ask_slurm(command: list[str], timeout_seconds: float, **variables: str) -> str:
    """Returns what one of Slurm's commands prints, with times in Unix seconds, or raises."""
    return subprocess.run(
        command,
        env={**os.environ, "SLURM_TIME_FORMAT": "%s", **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=timeout_seconds,
        check=True,
    ).stdout


def state_of_run(job_state: str) -> str:
    """Returns the state of a run that stands for one of Slurm's, such as TIMEOUT."""
    return STATES.get(job_state, "killed")


def parse_job(text: str, job: str, holds_this_node: HoldsThisNode) -> JobDescription:
    """Parses `scontrol --details show job`. Raises ValueError if the job is not in it.

    An array's number lists all of its tasks, and a heterogeneous job's all of its parts.
    """
    records = re.split(r"\n\n+(?=JobId=)", text)
    own = [each for each in records if each.startswith(f"JobId={job} ")] or records[:1]
    heading, _, record = own[0].partition("JobName=")
    record = record.partition("\n")[2]  # Its user chose the name, which may look like any field.

    def field(pattern: str, within: str = record) -> str:
        if found := re.search(rf"(?:^|\s){pattern}", within):
            return found[1]
        raise ValueError(f"scontrol gave no {pattern.partition('=')[0]} for job {job}")

    job_id = field(r"JobId=(\d+)", heading)
    array = re.search(r"ArrayJobId=(\d+) ArrayTaskId=(\d+)", heading)
    cores, gpu_count, gpus = _resources_here(record, holds_this_node)
    return JobDescription(
        run_id="_".join(array.groups()) if array else job_id,
        job_id=job_id,
        owner=field(r"UserId=([^\s(]+)"),
        # A job that was requeued has no start until it runs again.
        started=float(field(r"StartTime=(\d+|Unknown)").replace("Unknown", "0")),
        account=field(r"Account=(\S+)").replace("(null)", ""),
        state=state_of_run(field(r"JobState=(\w+)")),
        nodes=int(field(r"NumNodes=(\d+)")),
        cores=cores,
        gpu_count=gpu_count,
        gpus=gpus,
    )


def _resources_here(
    record: str, holds_this_node: HoldsThisNode
) -> tuple[int | None, int | None, tuple[str, ...]]:
    """Returns the job's cores, count of GPUs and their indexes, on this node."""
    lines = re.findall(r"^ +Nodes=(\S+) CPU_IDs=([\d,-]+) .*?GRES(?:_IDX)?=(\S*)", record, re.M)
    own = [line for line in lines if len(lines) == 1 or holds_this_node(line[0])]
    if not own:
        return None, None, ()
    _, cpus, gres = own[0]
    count = 0
    indexes: list[str] = []
    for kind, listed in re.findall(r"(?:^|,)gpu([^(,]*)\(IDX:([\d,-]+)\)", gres):
        count += len(numbers := list(_numbers(listed)))
        if not MIG_SLICE.search(kind):  # Those indexes count slices, and not cards.
            indexes += map(str, numbers)
    return len(list(_numbers(cpus))), count, tuple(indexes)


def _numbers(ranges: str) -> Iterator[int]:
    for first, _, last in (part.partition("-") for part in ranges.split(",")):
        yield from range(int(first), int(last or first) + 1)


def _job_number(group_name: str, pids: Iterable[int]) -> str:
    """Returns a job's number. If its cgroup has only a SLUID, a step's daemon may show it."""
    for pid in () if group_name.isdecimal() else pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            title = re.match(rf"{STEP_DAEMON}: \[(\d+)\.", " ".join(process.cmdline()))
            if title and process.uids().real == 0:
                return title[1]
    return group_name


def _describe_from_processes(job: str, pids: Iterable[int]) -> JobDescription | None:
    """Describes a job by its oldest process, for when the controller does not answer."""
    found = []
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            is_placeholder = process.uids().real == 0 and process.name() == "sleep"
            if not is_placeholder:  # Slurm keeps one in a job's `extern` step.
                found.append((process.create_time(), process.username()))
    if not found:
        return None
    started, owner = min(found)
    return JobDescription(job, job, owner, started)
