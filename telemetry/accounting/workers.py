"""Diagnoses many jobs, in this process or in several others."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import partial

from collectors.probe.faults import log_error
from telemetry.accounting.judging import judge_job
from telemetry.accounting.records import JobVerdict
from telemetry.errors import TelemetryError
from telemetry.models.job import ScheduledJob
from telemetry.stores.prometheus import Prometheus

# Each asks four questions at once, and Prometheus by default answers 20 at once, for everyone.
MOST_WORKERS = 4
JOBS_FOR_EACH_WORKER = 10  # With fewer, a worker takes longer to start than it saves.

Outcome = JobVerdict | str  # Or why the job could not be read.
_stores: list[Prometheus] = []  # In a worker, its own copy.


def useful_workers() -> int:
    """Returns how many workers this process has the cores for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_WORKERS)


def judge_each(
    store: Prometheus, jobs: Sequence[ScheduledJob], workers: int
) -> Generator[Outcome, None, None]:
    """Yields each job's outcome in order. Closing the generator stops the work."""
    if (workers := min(workers, len(jobs) // JOBS_FOR_EACH_WORKER)) < 2:
        yield from map(partial(_outcome, store), jobs)
        return
    # A forked worker would share this process's connections to the server.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start, (store,))
    try:
        yield from pool.map(_outcome_in_worker, jobs)
    except BrokenExecutor:
        raise TelemetryError(
            "a process that was diagnosing jobs has died, perhaps for lack of memory. The verdicts "
            "so far are kept: run the report again."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _outcome(store: Prometheus, job: ScheduledJob) -> Outcome:
    try:
        return judge_job(store, job)
    except TelemetryError as error:
        return str(error)
    except Exception as error:
        log_error(error)
        return f"a bug in telemetry got in the way ({type(error).__name__}). See --verbose."


def _start(store: Prometheus) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _stores.append(store)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _outcome_in_worker(job: ScheduledJob) -> Outcome:
    return _outcome(_stores[0], job)
