"""Faulty GPUs and ports, in generated runs of 40 minutes: two nodes, each with two ranks."""

from dataclasses import replace

import numpy as np
import pytest

from collectors import metrics
from telemetry.analysis.diagnose import diagnose
from telemetry.models.counters import Counters, Span, Trace
from telemetry.models.failure import Failure
from telemetry.text import report
from tests.telemetry.analysis.generated import EPOCH, generated, link

PORT, END, STALL_SECONDS = "mlx5_0/1", 2400, 700
SECONDS = np.arange(-120.0, END + STALL_SECONDS + 60, 10)  # A collector's, so from before the run.


def steps(*values):
    """A level for each time: the first value, then pairs of a second and the next value."""
    return np.array(values[::2], float)[np.searchsorted(values[1::2], SECONDS, side="right")]


def healthy():
    """A node with a third GPU that is another job's, and a second port that has no cable."""
    values = {}
    for index, gpu in enumerate("abc"):
        values |= {
            metrics.GPU_INFO.series(gpu=gpu, index=str(index), model="H100"): 1,
            metrics.GPU_UP.series(index=str(index)): 1,
            metrics.GPU_UTILIZATION.series(gpu=gpu): 0.99,
            metrics.GPU_PCIE_LANES.series(gpu=gpu): 16,
            metrics.GPU_PCIE_LANES_LIMIT.series(gpu=gpu): 16,
            metrics.GPU_BUS_SPEED.series(gpu=gpu, bus="pcie"): 63e9,
        }
    values |= up(1) | speed(50e9) | {metrics.PORT_UP.series(port="mlx5_1/1"): 0}
    return values


def up(value):
    return {metrics.PORT_UP.series(port=PORT): value}


def speed(value):
    return {metrics.PORT_SPEED.series(port=PORT): value}


def port_errors(kind, value):
    return {metrics.PORT_ERRORS.series(port=PORT, kind=kind): value}


def errors(kind, value, gpu="b"):
    return {metrics.GPU_ERRORS.series(gpu=gpu, kind=kind): value}


def xid(code, second, gpu="b"):
    series = metrics.GPU_XID_TIME.series(gpu=gpu, xid=str(code))
    return {series: steps(np.nan, second, EPOCH + second)}


def lanes(value, gpu="b"):
    return {metrics.GPU_PCIE_LANES.series(gpu=gpu): value}


def a_minute(count):
    return 5000 + count * (SECONDS + 120) / 60


def job(on_n1, on_all=None, trouble=None):
    """`on_n1` replaces series of the second node, whose GPU `b` is rank 3's."""
    compute = {"straggler": lambda _, rank: 59.0 if rank == 3 else 40.0, "network": 9.0}
    is_network = trouble == "network"
    run = generated(
        link(1e11, 51.0, PORT, tcp=False) if is_network else link(1e10, 0.9, PORT, tcp=False),
        ranks=4,
        device="cuda",
        compute=compute.get(trouble, 59.0),
        transfer=51.0 if is_network else 1.0,
        gradient_bytes=5e10 if is_network else 5e9,
    )
    end = END + STALL_SECONDS * (trouble == "stall")

    def node(number, old):
        values = healthy() | (on_all or {}) | (on_n1 if number else {})
        for rank in (2 * number, 2 * number + 1) if trouble == "stall" else ():
            series = metrics.JOB_PAUSED_SINCE.series(rank=str(rank), phase="communication")
            values[series] = steps(np.nan, END, EPOCH + END)
        traces = {}
        for series, value in values.items():
            own = np.broadcast_to(value, SECONDS.shape).astype(float)
            known = np.isfinite(own) & (end + 30 >= SECONDS)
            traces[series] = Trace(EPOCH + SECONDS[known], own[known])
        counters = Counters({**old.counters.traces, **traces})
        return replace(old, span=Span(EPOCH, EPOCH + end), counters=counters)

    return replace(
        run,
        nodes=tuple(node(*pair) for pair in enumerate(run.nodes)),
        ranks=tuple(replace(rank, gpu="ab"[rank.rank % 2]) for rank in run.ranks),
        is_finished=trouble not in ("stall", "failure"),
        failure=Failure(3, "n1", status=1) if trouble == "failure" else None,
    )


GPU, RDMA = "GPU 1", f"RDMA port {PORT}"
FAULTS = {
    "off the bus": (xid(79, END + 5), "stall", "xid", GPU, "Xid 79 (it fell off the bus) 40 min"),
    "lost": (
        {metrics.GPU_UP.series(index="1"): steps(1, END, 0)},
        *("stall", "gpu-lost", GPU, "stopped answering 40 min into"),
    ),
    "memory": (
        errors("ecc_uncorrected", steps(4, END + 10, 5)),
        *("failure", "ecc", GPU, "had 1 uncorrectable memory error 40 min"),
    ),
    "row": (
        errors("remapped_rows", steps(1, END, 2)),
        *("failure", "row-remapping", GPU, "gave up 1 memory row"),
    ),
    "NVLink retrains": (
        errors("nvlink_recovery", steps(0, END + 20, 2)),
        *("stall", "nvlink", GPU, "had 2 NVLink failures"),
    ),
    "NVLink is noisy": (
        errors("nvlink_crc", a_minute(9000)),
        *("straggler", "nvlink", GPU, "360,000 NVLink CRC errors"),
    ),
    "replays": (
        errors("pcie_replay", a_minute(60)),
        *("straggler", "pcie-replays", GPU, "2,400 PCIe replays"),
    ),
    "narrow": (lanes(4), "straggler", "pcie-link", GPU, "runs on 4 PCIe lanes under load, where"),
    "narrowed": (lanes(steps(16, 300, 8)), "straggler", "pcie-link", GPU, "from 16 to 8 PCIe"),
    "old generation": (
        {metrics.GPU_BUS_SPEED.series(gpu="b", bus="pcie"): 4e9},
        *("straggler", "pcie-link", GPU, "of 4 GB/s under load, where its peers have 63 GB/s"),
    ),
    "port falls": (up(steps(1, END, 0)), "stall", "port-down", RDMA, "and stayed down"),
    "port was down": (up(0), "network", "port-down", RDMA, "is up on the job's other nodes"),
    "flaps between samples": (
        port_errors("downed", steps(7, 600, 9, END + 20, 10)),
        *("stall", "port-flapping", RDMA, "went down 3 times, first 10 min into"),
    ),
    "slow port": (speed(12.5e9), "network", "port-slow", RDMA, "at 100 Gbit/s, where the job's"),
    "bad cable": (
        port_errors("symbol", a_minute(100)),
        *("straggler", "port-errors", RDMA, "4,000 symbol and receive errors"),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_told_with_the_trouble_that_it_fits_and_changes_no_verdict(name):
    series, trouble, kind, part, words = FAULTS[name]
    found, without = diagnose(job(series, trouble=trouble)), diagnose(job({}, trouble=trouble))
    [fault] = found.hardware_faults
    assert (fault.kind, fault.node, fault.part, fault.explains) == (kind, "n1", part, trouble)
    assert words in fault.text
    assert fault.text in " ".join(report.render(found).split())
    assert found.advice[0].startswith(
        f"Run without n1, and tell the cluster's operators about {part}"
    )
    assert without.hardware_faults == ()
    assert (found.verdict, found.confidence) == (without.verdict, without.confidence)
    assert found.dropped == without.dropped


@pytest.mark.parametrize(
    ("name", "before", "reason"),
    [
        ("off the bus", "No step has ended", "That is when the job stalled."),
        ("narrow", "Rank 3 on n1 is", "That may be why rank 3 is slow."),
    ],
)
def test_fault_comes_right_after_what_it_explains(name, before, reason):
    evidence = diagnose(job(FAULTS[name][0], trouble=FAULTS[name][1])).evidence
    [place] = [row for row, sentence in enumerate(evidence) if sentence.endswith(reason)]
    assert evidence[place].startswith("GPU 1 on n1 (rank 3) ")
    assert evidence[place - 1].startswith(before)


IDLE_LATER = {metrics.GPU_UTILIZATION.series(gpu="b"): steps(0.99, 1200, 0)}
NO_FAULTS = {
    "an idle GPU saves power": IDLE_LATER
    | lanes(steps(16, 1200, 1))
    | {metrics.GPU_BUS_SPEED.series(gpu="b", bus="pcie"): steps(63e9, 1200, 4e9)},
    "a card with 8 lanes in all": lanes(8) | {metrics.GPU_PCIE_LANES_LIMIT.series(gpu="b"): 8},
    "one odd sample of the width": lanes(steps(16, END - 10, 1, END, 16)),
    "a program's Xids": xid(13, 100) | xid(31, END) | xid(43, END) | xid(45, END),
    "an Xid before the run": xid(79, -60),
    "errors before the run": errors("ecc_uncorrected", steps(0, -5, 3))
    | errors("remapped_rows", 6)
    | port_errors("downed", steps(1, -60, 9)),
    "corrected errors": errors("ecc_corrected", a_minute(1)) | errors("pcie_replay", a_minute(5)),
    "one burst of replays": errors("pcie_replay", steps(0, 700, 900)),
    "a blank": errors("ecc_uncorrected", steps(0, END, 2**63)),
    "a count that dips": errors("ecc_uncorrected", steps(3, 600, 0, 610, 3)),
    "a count that is cleared": errors("ecc_uncorrected", steps(3, 600, 0)),
    "another job's GPU": xid(79, END, "c") | lanes(4, "c"),
    "a card that is slow to answer once": {
        metrics.GPU_UP.series(index="1"): steps(1, 10, 0, 40, 1)
    },
    "NVML fails, and the rank goes on": {metrics.GPU_UP.series(index="1"): steps(1, 2000, 0)},
    "the cable is in the other port": up(0) | {metrics.PORT_UP.series(port="mlx5_1/1"): 1},
    "one node has a spare port cabled": {
        metrics.PORT_UP.series(port="mlx5_1/1"): 1,
        metrics.PORT_SPEED.series(port="mlx5_1/1"): steps(50e9, 600, 1e9),
        metrics.LINK_BYTES.series(link="mlx5_1/1", direction="receive"): a_minute(100),
    },
}


@pytest.mark.parametrize("name", NO_FAULTS)
def test_what_only_looks_like_a_fault_is_none(name):
    found = diagnose(job(NO_FAULTS[name], trouble="stall"))
    assert found.hardware_faults == ()
    assert "operators" not in " ".join(found.advice)


def test_slots_that_are_all_narrow_are_so_by_design():
    assert diagnose(job({}, lanes(8, "a") | lanes(8), "straggler")).hardware_faults == ()


@pytest.mark.parametrize(
    ("series", "trouble"),
    [
        (xid(48, 600), "stall"),
        (lanes(4, "a"), "straggler"),
        (lanes(steps(16, 2000, 4)), "straggler"),
        (up(steps(1, 600, 0, 620, 1)), None),
        ({metrics.GPU_ROW_REMAPPING.series(gpu="b", state="failed"): 1}, "failure"),
    ],
    ids=["long before", "another rank's GPU", "too late", "survived", "from before the run"],
)
def test_fault_that_fits_no_trouble_is_told_and_blamed_for_nothing(series, trouble):
    found = diagnose(job(series, trouble=trouble))
    [fault] = found.hardware_faults
    assert fault.explains is None
    assert found.evidence[-1] == fault.text
    assert "Run without" not in " ".join(found.advice)


def test_a_programs_xid_is_mentioned_only_if_the_job_stopped_with_it():
    said = " ".join(diagnose(job(xid(31, END), trouble="failure")).evidence)
    assert (
        "Xid 31 40 min into the run. That is a bad memory access, and most often the prog" in said
    )
    assert "Xid" not in " ".join(diagnose(job(xid(31, END))).evidence)


def test_many_faults_take_few_sentences_and_are_all_in_the_json():
    found = diagnose(job({}, xid(48, 9, "a") | xid(48, 9) | up(steps(1, 600, 0, 620, 1))))
    assert len(found.to_json()["hardware_faults"]) == 6
    assert found.evidence[-1] == "`--json` lists 3 more faulty parts, on n1, n0."
