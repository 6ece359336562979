"""`promtool test rules` on 40 minutes of made-up steps, summed by the collector's own code."""

import json
import random
from collections import defaultdict

import pytest

from collectors.exporter.totals import StepTotals
from collectors.run_metrics import RUN_STATE, SAMPLE_TIME
from collectors.storage.step_formats import COLUMNS
from tests.deploy.files import RULE_FILES, checked

MINUTES = 40
STALLED, STRAGGLER = "TelemetryRunStalled", "TelemetryPersistentStraggler"


def even(rank, step):
    return {"compute": 2.0}


def slow(is_slow, phase="compute", seconds=1.0):
    def work(rank, step):
        own = even(rank, step)
        return own | {phase: own.get(phase, 0) + seconds * is_slow(rank, step)}

    return work


def steps_of(work, ranks):
    """For each step, every rank's record. They all wait for the slowest."""
    noise, now = random.Random(1), 0.0
    for step in range(1, 10**6):
        own = [
            {phase: value * noise.uniform(0.95, 1.05) for phase, value in work(rank, step).items()}
            for rank in range(ranks)
        ]
        seconds = max(sum(phases.values()) for phases in own) + 0.1
        now += seconds
        shared = dict.fromkeys(COLUMNS, 0) | {"step": step, "steps": 1, "end": now}
        yield [shared | each | {"communication": seconds - sum(each.values())} for each in own]


def scraped(work=even, ranks=4, stops_at=MINUTES, then="running", skew=0, **labels):
    """A run with a rank on each node, whose clocks are `skew` seconds ahead."""
    labels = {"owner": "ann", "run_id": "wmt", "started": "1", "instance": "a", **labels}
    totals, values = [StepTotals() for _ in range(ranks)], defaultdict(dict)
    steps = steps_of(work, ranks)
    coming = next(steps)
    for minute in range(MINUTES + 1):
        while coming[0]["end"] <= 60 * min(minute, stops_at):
            for total, record in zip(totals, coming, strict=True):
                total.add([record[name] + skew * (name == "end") for name in COLUMNS])
            coming = next(steps)
        for rank, total in enumerate(totals):
            node = {"node": f"gpu{rank}", "instance": labels["instance"]}
            is_running = minute <= stops_at or then == "running"
            samples = [
                SAMPLE_TIME.sample(60 * minute + skew, **node),
                RUN_STATE.sample(int(is_running), state="running", **labels | node),
            ]
            if total.newest:
                own = labels | node | {"rank": str(rank), "first_step": "1"}
                samples += [*total.samples(own, early=False), *total.distribution(own)]
            for (name, pairs), value in samples:
                values[series(name, dict(pairs))][minute] = f"{value:f}"
    return {name: " ".join(v.get(m, "_") for m in range(MINUTES + 1)) for name, v in values.items()}


def series(name, labels):
    return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


@pytest.fixture
def fires(tmp_path):
    """Whether these alerts, and no others, fired at any time."""

    def check(inputs, *alerts, **more):
        fired = 'max_over_time(ALERTS{alertstate="firing"}[1h])'
        expectation = {
            "expr": f"max without (alertstate, severity) ({fired})",
            "eval_time": f"{MINUTES}m",
            "exp_samples": [{"labels": series("", alert), "value": 1} for alert in alerts],
        }
        test = {
            "interval": "1m",
            "input_series": [{"series": name, "values": text} for name, text in inputs.items()],
            "promql_expr_test": [expectation],
            **more,
        }
        path = tmp_path / "test.yml"
        path.write_text(json.dumps({"rule_files": list(map(str, RULE_FILES)), "tests": [test]}))
        return "SUCCESS" in checked("promtool", "test", "rules", path)

    return check


def about_the_run(name, **labels):
    return {"alertname": name, "owner": "ann", "run_id": "wmt", **labels}


@pytest.mark.parametrize(("ranks", "phase"), [(2, "compute"), (4, "compute"), (4, "data")])
def test_a_rank_that_is_always_slow_is_named(fires, ranks, phase):
    inputs = scraped(slow(lambda rank, step: rank == 1, phase, 0.6), ranks)
    assert fires(inputs, about_the_run(STRAGGLER, rank="1", node="gpu1"))


QUIET = {
    "even ranks": (even, 4),
    "one rank alone": (even, 1),
    "two ranks take turns": (slow(lambda rank, step: step % 2 == rank), 2),
    "four ranks take turns": (slow(lambda rank, step: step % 4 == rank, seconds=4), 4),
    "turns of five minutes": (slow(lambda rank, step: step // 100 % 4 == rank), 4),
    "rank 0 always checkpoints": (slow(lambda rank, step: rank == 0, "checkpoint", 3), 4),
    "rank 0 saves unseen": (slow(lambda rank, step: rank == step % 10 == 0, seconds=30), 4),
    "rank 0 evaluates": (slow(lambda rank, step: rank == 0, "evaluation", 3), 4),
    "one quick rank": (slow(lambda rank, step: rank > 0), 4),
    "steps take 14 minutes": (slow(lambda rank, step: 1, seconds=820), 2),
}


@pytest.mark.parametrize("name", QUIET)
def test_a_run_with_no_rank_to_blame_raises_no_alert(fires, name):
    assert fires(scraped(*QUIET[name]))


@pytest.mark.parametrize("skew", [0, 3600])
def test_a_run_that_stops_stepping_is_stalled_whatever_the_nodes_clock(fires, skew):
    assert fires(scraped(stops_at=20, skew=skew), about_the_run(STALLED))


def test_a_pause_of_nine_minutes_is_no_stall(fires):
    assert fires(scraped(stops_at=MINUTES - 9))


def test_a_run_that_has_ended_is_not_stalled(fires):
    assert fires(scraped(stops_at=10, then="finished"))


def test_another_users_run_of_the_same_id_neither_hides_a_stall_nor_shares_it(fires):
    assert fires(scraped(stops_at=20) | scraped(owner="bob"), about_the_run(STALLED))


def test_a_second_scraper_does_not_double_an_alert(fires):
    work = slow(lambda rank, step: rank == 1)
    inputs = scraped(work) | scraped(work, instance="b")
    assert fires(inputs, about_the_run(STRAGGLER, rank="1", node="gpu1"))


def test_a_collector_is_reported_when_it_stays_down_and_not_when_it_restarts(fires):
    inputs = {
        'up{job="telemetry",instance="dead"}': "1x10 0x30",
        'up{job="telemetry",instance="restarted"}': "1x10 0x2 1x28",
        'up{job="node",instance="another exporter"}': "0x40",
    }
    assert fires(
        inputs, {"alertname": "TelemetryCollectorDown", "job": "telemetry", "instance": "dead"}
    )
