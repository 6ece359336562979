"""Chooses the job to watch. In doubt it lists the candidates, and never guesses."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from collectors.sources.networks import OURS
from collectors.watch.jobs import ProcessTable, RunningJob, is_tool
from collectors.watch.processes import ProcessInfo
from collectors.watch.records import WatchError

MAX_LISTED = 12
COMMAND_WIDTH = 100


@dataclass(frozen=True)
class JobSelector:
    table: ProcessTable
    flag: str = "--pid "  # What the user types before a process id.

    def by_pids(self, pids: Sequence[int]) -> RunningJob:
        """Returns the job that these processes belong to, or else that runs below them."""
        table, jobs = self.table, self.table.jobs()
        trainers: dict[int, ProcessInfo] = {}
        above: dict[int, ProcessInfo] = {}
        for pid in pids:
            if (process := table.processes.get(pid)) is None:
                raise WatchError(
                    f"no process {pid} is running here, as far as this user can see. For a job in "
                    "a container, give the id that `ps` shows outside it, or leave out --pid."
                )
            family = {each.pid for each in (process, *table.descendants(process))}
            own = [job for job in jobs if family.intersection(job.ranks)]
            if not own and not self._is_ours(pid):
                ancestor_pids = {
                    each.pid for each in table.ancestors(process) if not self._is_ours(each.pid)
                }
                own = [job for job in jobs if ancestor_pids.intersection(job.ranks)]
            if len(own) > 1:
                raise WatchError(self._listing(f"{len(own)} jobs run under {pid}. Choose:", own))
            if not own and process.is_busy and len(family) == 1:
                own = [RunningJob((process,), ())]  # With none below it, the work is its own.
            trainers |= {each.pid: each for job in own for each in job.trainers}
            above |= {each.pid: each for each in (own[0].above if own else [process])}
        return RunningJob(tuple(trainers.values()), tuple(above.values()))

    def detect(self) -> tuple[RunningJob, list[str]]:
        """Returns the node's one likely job, and lines that list any that were passed over."""
        jobs = self.table.jobs(without=filter(self._is_ours, self.table.processes))
        jobs = [job for job in jobs if job.is_active] or jobs
        if not jobs:
            raise WatchError(self._none_found())

        def distance(job: RunningJob) -> int:
            return (not job.trainers[0].is_readable) + (job.trainers[0].network != OURS)

        jobs.sort(key=distance)
        if len(jobs) > 1 and distance(jobs[0]) == distance(jobs[1]):
            raise WatchError(self._listing(f"{len(jobs)} jobs are running. Choose:", jobs))
        heading = "Passed over, as another user's or in another network namespace:"
        return jobs[0], self._listing(heading, jobs[1:]).splitlines() if jobs[1:] else []

    def _is_ours(self, pid: int) -> bool:
        """Whether it is this process, or one that started it."""
        own = self.table.processes.get(os.getpid())
        return own is not None and pid in (each.pid for each in (own, *self.table.ancestors(own)))

    def _none_found(self) -> str:
        busy = [
            RunningJob((), (each,))
            for each in sorted(self.table.processes.values(), key=lambda each: -each.cores)
            if each.is_busy and not is_tool(each) and not self._is_ours(each.pid)
        ]
        opening = "found no training job: no process has a rank, a GPU or a framework loaded."
        if busy:
            return self._listing(f"{opening} If it is one of these busy ones, name it:", busy)
        return f"{opening} Give {self.flag}PID, or --hosts if it runs elsewhere."

    def _listing(self, heading: str, jobs: Sequence[RunningJob]) -> str:
        lines = [heading]
        for job in jobs[:MAX_LISTED]:
            first = job.processes[0]
            ranks = f"{len(job.trainers)} ranks, " * (len(job.trainers) > 1)
            lines.append(
                f"  {self.flag}{first.pid}  {ranks}{first.user}: {short_command(first.command)}"
            )
        if len(jobs) > MAX_LISTED:
            lines.append(f"  and {len(jobs) - MAX_LISTED} more")
        return "\n".join(lines)


def short_command(command: Sequence[str]) -> str:
    """Formats a command on one short line."""
    arguments = [
        os.path.basename(command[0]),
        *(" ".join(argument.split()) for argument in command[1:]),
    ]
    text = shlex.join(arguments)
    return text if len(text) <= COMMAND_WIDTH else f"{text[: COMMAND_WIDTH - 1]}…"
