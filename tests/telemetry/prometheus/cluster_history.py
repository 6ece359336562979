"""A small cluster's afternoon, with a job of each kind that the report must tell apart."""

import time

from benchmarks import large_run
from tests.telemetry.prometheus.job_history import SlurmJob, history
from tests.telemetry.prometheus.scrapes import scrapes

HOUR = 3600
ODD_ACCOUNT = '=HYPERLINK("x"),<b>'
# Which Slurm job each wrapped run is in. All have a straggler on their second node.
WRAPPED = {"in-job": "210", "alone": None}
WRAPPED_SECONDS = 300


def jobs_from(start):
    """They end within 90 minutes, apart from one that is still running."""
    hour = (start, start + HOUR)
    return [
        SlurmJob("200", *hour, {"a": (0, 1)}),
        SlurmJob("201", *hour, {"a": (2,)}, "starved", owner="ben", account="speech"),
        SlurmJob("202", *hour, {"a": (3,)}, "idle", owner="cy", account=ODD_ACCOUNT),
        SlurmJob("203", *hour, {"b": (0, 1, 2, 3)}, unused=(1, 2, 3)),
        SlurmJob("204", *hour, {"c": ()}, "idle", owner="dee"),
        SlurmJob("205", start + HOUR + 60, start + 9 * HOUR, {"d": (0, 1)}, "idle", owner="eve"),
    ]


def wrapped_runs(folder, start):
    """Yields the samples of each run of WRAPPED, one after the other, and of their Slurm jobs."""
    large_run.write_run(folder, "job", nodes=2, seconds=WRAPPED_SECONDS, step_seconds=2)
    for number, (run_id, job_id) in enumerate(WRAPPED.items()):
        begins = start + 1000 * number
        samples = list(scrapes(folder, run_id, begins, 15))
        yield from samples
        if job_id:
            alive = [each for each in samples if each[1].endswith("run_sample_timestamp_seconds")]
            for when, _, labels, _ in alive:
                yield when, "telemetry_run_allocation_info", labels | {"job_id": job_id}, 1
            ends, owner = max(each[3] for each in alive), alive[0][2]["owner"]
            gpus = dict.fromkeys(("gpu000", "gpu001"), tuple(range(large_run.GPUS)))
            job = SlurmJob(job_id, begins - 20, ends, gpus, owner=owner, account="large")
            served = history([job], begins - 30, ends + 60)
            yield from (each for each in served if "run_id" in each[2])


def afternoon(folder):
    """Returns when it began, 90 minutes ago, and its samples, which go on for 15 more."""
    now = int(time.time())
    start = now - 5400
    return start, [*history(jobs_from(start), start - 60, now + 900), *wrapped_runs(folder, start)]
