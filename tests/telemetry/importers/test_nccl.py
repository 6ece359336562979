"""NCCL's INFO lines and the tables of nccl-tests. All lines are made up."""

import json
import random

import pytest

from telemetry.importers.follower import LogRecorder, log_file_name
from tests.telemetry.importers import samples
from tests.telemetry.importers.samples import lines
from tests.telemetry.importers.test_sar_and_dstat import corrupted
from tests.telemetry.stores.folders import EPOCH, write_run

NO_DEVICE = "NET/IB : No device found."
SOCKETS = ("NET/Socket : Using [0]eth0:10.0.0.1<0> [1]eth1:10.1.0.1<0>", "Using network Socket")
INFINIBAND = ("NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth0:10.0.0.1<0>", "Using network IB")
SIZES = [1 << power for power in range(3, 31)]


def info(*messages, hosts=("gpu1", "gpu2"), nodes=None, pid=7):
    start = f"comm 0x1 rank 0 nRanks 8 nNodes {nodes or len(hosts)} localRanks 4"
    said = (*messages, start)
    return lines(f" 3: {host}:{pid}:9 [0] NCCL INFO {text}" for host in hosts for text in said)


def steps(start=samples.START, seconds=1.0):
    rows = ({"step": n, "loss": 1 / n, "timestamp": start + n * seconds} for n in range(1, 41))
    return lines(map(json.dumps, rows))


def sockets_in(found):
    return [each["text"] for each in found["findings"] if each["kind"] == "nccl-sockets"]


@pytest.mark.parametrize(
    ("messages", "reason", "advice"),
    [
        ([NO_DEVICE], "found no InfiniBand or RoCE device.", "ibv_devinfo"),
        (["NET/Plugin: Could not find: libnccl-net.so", NO_DEVICE], "no network plugin", "EFA"),
        (["NCCL_IB_DISABLE set by environment to 1."], "DISABLE is set", "unset NCCL_IB_DISABLE"),
        (["NCCL_IB_DISABLE set by environment to 0.", NO_DEVICE], "found no", "ibv_devinfo"),
        (["NCCL_NET set by environment to Socket"], "NCCL_NET=Socket", "unset NCCL_NET"),
        (["Failed to open libibverbs.so[.1]"], "load libibverbs", "install rdma-core"),
        (["NCCL_IB_HCA set to =mlx9", NO_DEVICE], "NCCL_IB_HCA allows", "Unset NCCL_IB_HCA"),
        (["NET/OFI aws-ofi-nccl initialization failed", NO_DEVICE], "plugin failed", "fi_info"),
    ],
)
def test_sockets_are_told_with_their_reason_and_its_fix(user, messages, reason, advice):
    channel = "Channel 00/0 : 3[3] -> 4[0] [send] via NET/Socket/1"
    file = user.save("nccl.log", info(*messages, *SOCKETS, channel))
    (warning,) = user.ask("import", "job", file)["warnings"]
    found = user.ask("diagnose", "job")
    (sentence,) = sockets_in(found)
    assert "TCP sockets over eth1 on gpu1, gpu2: " in sentence
    assert reason in sentence
    assert advice in found["advice"][0]
    assert warning == f"{sentence} {found['advice'][0]}"


@pytest.mark.parametrize(
    "text",
    [
        info(NO_DEVICE, *SOCKETS, hosts=["gpu1"]),
        info(NO_DEVICE, *SOCKETS, nodes=1),
        info("NET/Plugin : No plugin found (libnccl-net.so)", *INFINIBAND),
        info(NO_DEVICE, SOCKETS[0], "Using network AWS Libfabric"),
        info(*SOCKETS, "Ring 00 : 3 -> 4 via NET/Socket/0") + info(*INFINIBAND, pid=8),
    ],
    ids=["one node", "a job on each node", "InfiniBand", "Libfabric", "mended at a restart"],
)
def test_no_alarm_without_sockets_between_nodes(user, text):
    assert user.ask("import", "job", user.save("nccl.log", text))["warnings"] == []
    found = user.ask("diagnose", "job")
    assert (sockets_in(found), found["advice"]) == ([], [])


def test_files_of_single_nodes_are_joined_and_the_odd_node_is_named(user):
    good = user.save("1.log", info(*INFINIBAND, hosts=["gpu1"], nodes=2))
    bad = user.save("2.log", info(NO_DEVICE, *SOCKETS, hosts=["gpu2"], nodes=2))
    user.ask("import", "job", good, bad, user.save("steps", steps()))
    found = user.ask("diagnose", "job")
    assert found["steps"]["last"] == 40
    assert (
        "on gpu2: it found no InfiniBand or RoCE device. It uses IB on gpu1."
        in (sockets_in(found)[0])
    )


def test_sockets_get_no_advice_in_a_recording_that_never_waits_for_the_network(user):
    write_run(steps=40)
    user.imports(info(NO_DEVICE, *SOCKETS))
    found = user.ask("diagnose", "job")
    assert sockets_in(found)[0].endswith("That costs this job little.")
    assert not any("ibv_devinfo" in each for each in found["advice"])


@pytest.mark.parametrize("later", [steps(EPOCH), ""], ids=["with steps", "without"])
def test_lines_that_were_read_while_the_job_ran_count(user, later):
    with (write_run(steps=40) / log_file_name()).open("wb") as file:
        recorder = LogRecorder(file.write)
        for line in (info(NO_DEVICE, *SOCKETS) + later).splitlines(keepends=True):
            recorder.feed("output", line.encode(), EPOCH + 1)
        recorder.close()
    assert "fell back to TCP sockets" in sockets_in(user.ask("diagnose", "job"))[0]


def table(
    nodes=2, gpus=4, sizes=SIZES, factor=None, kind="sum -1", wrong="0 0", prefix="", groups=1
):
    """A test on a link of 10 GB/s, with a latency of 50 µs."""
    ranks = nodes * gpus
    factor = factor or 2 * (ranks // groups - 1) / (ranks // groups)
    head = ["# Using devices"] + [
        f"#  Rank {rank} Group {rank % groups} Pid 5 on gpu{rank // gpus} device 0 [0x07] A100"
        for rank in range(ranks)
    ]
    names = " time algbw busbw #wrong" * 2
    head.append(f"#  size count type {'redop root' if ' ' in kind else 'redop'}{names}")

    def row(size):
        microseconds = 50 + size * factor / 1e4
        rate = size / microseconds / 1e3
        figures = f"{microseconds:.1f} {rate:.2f} {rate * factor:.2f}"
        return f"  {size} {size // 4} float {kind} " + " ".join(
            f"{figures} {each}" for each in wrong.split()
        )

    text = [*head, *map(row, sizes), "# Out of bounds values : 0 OK"]
    return lines(prefix + line for line in text)


def measured(user, text, run_id="job"):
    found = user.ask("import", run_id, user.save("test.out", text))
    return found["measured"].get("link_bytes_per_second"), found["files"][0]


def cut_by_info(text):
    row = f"  {SIZES[-1]} {SIZES[-1] // 4} float sum -1"
    return text.replace(row, f"{row}gpu0:5:6 [0] NCCL INFO Connected all rings\n")


@pytest.mark.parametrize(
    ("text", "collective", "expected"),
    [
        (table(), "all_reduce", 10e9),
        (table(gpus=1), "all_reduce", 10e9),
        (table(prefix="[1,0]<stdout>:"), "all_reduce", 10e9),
        (table(kind="sum", wrong="1e-07 0e+00"), "all_reduce", 10e9),
        (table(sizes=SIZES[-1:]), "all_reduce", 10e9),
        (cut_by_info(table()), "all_reduce", 10e9),
        (table(groups=4), "all_reduce", 40e9),
        (table(factor=7 / 8, kind="none -1"), "all_gather", 10e9),
        (table(factor=7 / 8), "reduce_scatter", 10e9),
        (table(factor=1, kind="none 0"), "broadcast", 10e9),
        (table(factor=7 / 8, kind="none -1", wrong="0 N/A"), "alltoall", 10e9 * 4 * 4 / 7),
    ],
    ids=lambda value: value if len(str(value)) < 20 else "",
)
def test_bus_bandwidth_of_the_largest_size_gives_the_link_rate(user, text, collective, expected):
    rate, file = measured(user, text)
    assert rate == pytest.approx(expected, rel=0.005)
    assert (file["nccl_tests"]["collective"], file["damaged"]) == (collective, 0)
    assert (file["format"], file["steps"]) == ("nccl-tests", None)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (table(nodes=1), "within one node"),
        (table(sizes=SIZES[:17]), "too small"),
        (table(sizes=[1 << 20]), "too small"),
        (table(factor=1, wrong="0 N/A"), "this collective"),
        (table().replace("#  Rank", "#"), "ranks is missing"),
    ],
    ids=["one node", "small sizes", "one small size", "sendrecv", "no ranks"],
)
def test_what_is_no_link_rate_is_reported_and_not_used(user, text, reason):
    rate, file = measured(user, text)
    assert (rate, reason in file["notes"][0]) == (None, True)


def test_measured_rate_decides_the_verdict_and_the_flag_overrules_it(user):
    test = user.save("test.out", info(NO_DEVICE, *SOCKETS, nodes=16) + table())
    facts = ("--parameters", "1B", "--gradient-bits", "32", "--nodes", "2", "--gpus-per-node", "4")
    said = user.ask("import", "job", test, user.save("steps", steps(seconds=0.8)), *facts)
    assert ("link_bytes_per_second" in said["given"], said["warnings"]) == (False, [])
    found = user.ask("diagnose", "job")
    assert (found["verdict"], sockets_in(found)) == ("network", [])
    assert "at the 80 Gbit/s that nccl-tests measured" in found["evidence"][0]
    assert "a link of" not in " ".join(found["evidence"])
    assert found["summary"]["given"][0]["source"] == "nccl-tests"
    found = user.ask("diagnose", "job", "--link-rate", "800Gbit")
    assert "at the given 800 Gbit/s" in found["evidence"][0]
    assert found["summary"]["given"][0]["source"] == "user"


def test_measured_rate_is_shared_among_a_nodes_busy_links(user):
    rows = (
        f"{samples.at(n, '%T')} {link} 9.00 9.00 4500000.00 4500000.00"
        for n in range(1, 60)
        for link in ("eth0", "eth1")
    )
    head = ["Linux 6 (gpu1) 2024-03-05", "12:00:00 IFACE rxpck/s txpck/s rxkB/s txkB/s"]
    files = {"sar": lines(head, rows), "test": table(), "steps": steps()}
    user.ask("import", "job", *(user.save(*each) for each in files.items()))
    found = user.ask("diagnose", "job")
    assert found["verdict"] == "network"
    assert found["shares"]["network"] == pytest.approx(0.92, abs=0.02)


def test_one_corrupt_row_does_not_move_the_rate_unannounced(user):
    rows, chance = table().splitlines(), random.Random(16)
    for trial in range(80):
        place = len(rows) - 1 - chance.choice([1, 1, 2, chance.randrange(1, len(SIZES))])
        row = corrupted(rows[place], chance)
        rate, file = measured(user, lines(rows[:place], [row], rows[place + 1 :]), f"job{trial}")
        assert file["damaged"] or rate == pytest.approx(10e9, rel=0.05), row
