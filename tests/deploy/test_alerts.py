"""`promtool test rules` on 40 minutes of made-up steps, summed by the collector's own code."""

import json
import random
import re
from collections import defaultdict

import pytest

from collectors.exporter.totals import StepTotals
from collectors.metrics import JOB_FILE_BYTES, JOB_PAUSED_SINCE, JOB_TASK_SECONDS
from collectors.recorder.stall_reports import WORKING_CORES
from collectors.run_metrics import (
    ALLOCATED_GPUS,
    ALLOCATION_INFO,
    RUN_ALLOCATION,
    RUN_SAMPLE_TIME,
    RUN_STATE,
    RUN_STATES,
    SAMPLE_TIME,
)
from collectors.storage.step_formats import COLUMNS
from telemetry.analysis import thresholds
from telemetry.analysis.hardware.xids import HARDWARE_XIDS
from telemetry.cli.run_stalls import DEFAULT_SECONDS
from tests.deploy.files import DEPLOY, RULE_FILES, checked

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


def by_minute(value_at):
    values = map(value_at, range(MINUTES + 1))
    return " ".join("_" if value is None else f"{value:f}" for value in values)


def after_steps(stops_at, phase="data", paused_at=None, cores=1.0, written=0.0):
    """A run whose rank 1 waits in a collective, at a full core, from its last step on.

    Meanwhile rank 0 uses `cores` and writes that many bytes a second. It reports a pause in `phase`
    since the second `paused_at(minute)`, or none if it has no phase.
    """
    inputs = scraped(ranks=2, stops_at=stops_at)
    for rank, own_phase, own_cores in (("0", phase, cores), ("1", "communication", 1.0)):
        run = {"owner": "ann", "run_id": "wmt", "started": "1", "node": f"gpu{rank}"}
        since = (rank == "0" and paused_at) or (lambda _: 60 * stops_at)
        if own_phase:
            name = series(JOB_PAUSED_SINCE.name, run | {"rank": rank, "phase": own_phase})
            inputs[name] = by_minute(lambda m, since=since: since(m) if m > stops_at else None)
        name = series(JOB_TASK_SECONDS.name, run | {"rank": rank, "state": "running"})
        inputs[name] = by_minute(
            lambda m, own=own_cores: 60 * (min(m, stops_at) + own * max(m - stops_at, 0))
        )
    name = series(JOB_FILE_BYTES.name, run | {"node": "gpu0", "operation": "write"})
    return inputs | {name: by_minute(lambda minute: 60 * written * max(minute - stops_at, 0))}


HANGS = {
    "in the loader": {"cores": 0.0},
    "spinning": {"phase": "gpu"},
    "in a checkpoint that writes nothing": {"phase": "checkpoint", "written": 1e3},
    "frozen": {"phase": None, "cores": 0.0},
}


@pytest.mark.parametrize("name", HANGS)
def test_a_hang_is_reported_a_minute_before_pytorch_aborts_it_at_the_slowest_scrapes(fires, name):
    assert fires(after_steps(MINUTES - 9, **HANGS[name]), about_the_run(STALLED))


WORK = {
    "a quiet checkpoint of seven minutes": (MINUTES - 7, {"phase": "checkpoint"}),
    "a long checkpoint that writes": (20, {"phase": "checkpoint", "written": 5e7}),
    "a long evaluation": (20, {"phase": None}),
    "one with slow batches": (20, {"phase": "evaluation", "paused_at": lambda m: 60 * m - 20}),
}


@pytest.mark.parametrize("name", WORK)
def test_a_checkpoint_or_an_evaluation_is_no_stall(fires, name):
    assert fires(after_steps(WORK[name][0], **WORK[name][1]))


def ending(run_id, state, steps=True, job=None, gpus=None, began=0):
    """A run that ends in the 30th minute. With `gpus` it is Slurm's job `job`, and else in it."""
    run = {"owner": "ann", "run_id": run_id, "started": f"{gpus}", "node": "gpu0"}

    def served(value_at):
        return by_minute(lambda minute: value_at(minute) if began <= minute < 35 else None)

    inputs = {
        series(RUN_STATE.name, run | {"state": each}): served(
            lambda minute, each=each: each == ("running" if minute < 30 else state)
        )
        for each in RUN_STATES
    }
    inputs[series(RUN_SAMPLE_TIME.name, run)] = served(lambda minute: 60 * min(minute, 30))
    if gpus is not None:
        inputs[series(ALLOCATION_INFO.name, run | {"job_id": job})] = served(lambda _: 1)
        return inputs | {series(ALLOCATED_GPUS.name, run): served(lambda _: gpus)}
    if job:
        inputs[series(RUN_ALLOCATION.name, run | {"job_id": job})] = served(lambda _: 1)
    return inputs | ({series("telemetry_steps_total", run): served(float)} if steps else {})


def test_a_failure_is_reported_once_if_it_wasted_work_and_nobody_asked_for_it(fires):
    runs = [
        ending("crashed", "failed"),
        ending("out-of-memory", "killed"),
        ending("done", "finished"),
        ending("typo", "failed", steps=False),
        ending("1", "failed", job="1", gpus=8),
        ending("2", "failed", job="2", gpus=0),
        ending("3", "failed", job="3", gpus=8, began=22),
        ending("4", "killed", job="4", gpus=8),
        ending("cancelled", "failed", job="4"),
        ending("5", "failed", job="5", gpus=8),
        ending("inside", "failed", job="5"),
    ]
    inputs = {name: values for run in runs for name, values in run.items()}
    failed = ("crashed", "out-of-memory", "1", "inside")
    assert fires(inputs, *(about_the_run("TelemetryRunFailed", run_id=each) for each in failed))


def hardware(*rows):
    """Each row has a metric's name, its labels and its values. The node is `n` unless named."""
    inputs = {series(f"telemetry_{name}", {"node": "n"} | own): text for name, own, text in rows}
    return inputs | {series(SAMPLE_TIME.name, {"node": "n"}): "36000+60x40"}


def about(name, **labels):
    return {"alertname": f"Telemetry{name}", "node": "n", **labels}


def test_a_gpu_is_lost_if_it_stops_answering_or_vanishes_from_a_node_that_is_up(fires):
    inputs = hardware(
        ("gpu_up", {"index": "0"}, "1x20 0x19"),
        ("gpu_up", {"index": "1"}, "1x20 stale"),
        ("gpu_up", {"index": "2"}, "1x20 0 1x18"),
        ("gpu_up", {"index": "0", "node": "switched off"}, "1x20 stale"),
    )
    assert fires(inputs, about("GpuLost", index="0"), about("GpuLost", index="1"))


def test_only_new_faults_of_the_card_itself_raise_an_alert(fires):
    def gpu(name, text, **labels):
        return f"gpu_{name}", {"gpu": "a", **labels}, text

    inputs = hardware(
        *(gpu("xid_timestamp_seconds", "_x20 37190x19", xid=n) for n in (13, 31, 43, 45, 79)),
        gpu("xid_timestamp_seconds", "1000x40", xid=48),
        gpu("errors_total", "3x20 4x19", kind="ecc_uncorrected"),
        gpu("errors_total", "0+50x40", kind="ecc_corrected"),
        gpu("errors_total", "9x40", kind="nvlink_recovery"),
        gpu("errors_total", "0+100x40", kind="nvlink_crc"),
        gpu("errors_total", "0x20 900x19", kind="pcie_replay"),
        gpu("errors_total", "0+20x40", kind="pcie_replay", gpu="b"),
        gpu("row_remapping", "0x40", state="failed"),
        gpu("row_remapping", "1x40", state="pending"),
    )
    assert fires(
        inputs,
        about("GpuXid", gpu="a", xid=79),
        about("GpuErrors", gpu="a", kind="ecc_uncorrected"),
        about("GpuErrors", gpu="b", kind="pcie_replay"),
        about("GpuRowRemapping", gpu="a", state="pending"),
    )


def test_a_link_is_narrow_only_under_load_and_against_its_peers_or_its_past(fires):
    cards = {
        ("n", "a"): ("16x40", 1),
        ("n", "b"): ("16x40", 1),
        ("n", "narrow"): ("8x40", 1),
        ("n", "idle"): ("16x5 1x34", 0),
        ("alone", "narrowed"): ("16x5 4x34", 1),
        ("by design", "a"): ("8x40", 1),
    }
    rows = (
        (f"gpu_{name}", {"node": node, "gpu": gpu}, text)
        for (node, gpu), (lanes, load) in cards.items()
        for name, text in (
            ("pcie_lanes", lanes),
            ("pcie_lanes_limit", "16x40"),
            ("utilization_ratio", f"{load}x40"),
        )
    )
    narrowed = about("GpuLinkNarrow", node="alone", gpu="narrowed")
    assert fires(hardware(*rows), about("GpuLinkNarrow", gpu="narrow"), narrowed)


def test_a_port_raises_an_alert_if_it_gets_worse_and_not_for_lack_of_a_cable(fires):
    inputs = hardware(
        ("rdma_port_up", {"port": "falls"}, "1x20 0x19"),
        ("rdma_port_up", {"port": "no cable"}, "0x40"),
        ("rdma_port_up", {"port": "blinks"}, "1x20 0 1x18"),
        ("rdma_port_errors_total", {"port": "blinks", "kind": "downed"}, "5x20 6x19"),
        ("rdma_port_errors_total", {"port": "flaps", "kind": "downed"}, "0x9 1x9 2x20"),
        ("rdma_port_errors_total", {"port": "noisy", "kind": "symbol"}, "0+50x40"),
        ("rdma_port_speed_bytes_per_second", {"port": "slows"}, "400x20 200x19"),
        ("rdma_port_speed_bytes_per_second", {"port": "storage"}, "100x40"),
    )
    assert fires(
        inputs,
        about("PortDown", port="falls"),
        about("PortUnstable", port="flaps", kind="downed"),
        about("PortUnstable", port="noisy", kind="symbol"),
        about("PortSlow", port="slows"),
    )


def test_rules_and_panels_have_the_limits_of_the_diagnosis_and_the_hook():
    rules = "".join(path.read_text() for path in RULE_FILES)
    for text in (rules, (DEPLOY / "grafana/dashboard.json").read_text().replace("\\", "")):
        assert f'xid=~"{"|".join(map(str, HARDWARE_XIDS))}"' in text
        limits = (thresholds.MAX_PCIE_REPLAYS, thresholds.MAX_NVLINK_CRC_ERRORS)
        limits += (thresholds.MAX_PORT_ERRORS,)
        assert re.findall(r"\* 60 > (\d+)", text) == list(map(str, limits))
    assert f"since_last_step_seconds:min > {DEFAULT_SECONDS}\n" in rules
    assert f") > {WORKING_CORES}\n" in rules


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
