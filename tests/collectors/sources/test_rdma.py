import pytest

from collectors.metrics import (
    LINK_BYTES,
    LINK_DROPS,
    LINK_SPEED,
    LINK_TRANSMIT_WAIT,
    LINK_TRANSMIT_WAIT_SECONDS,
    PORT_ERRORS,
    PORT_SPEED,
    PORT_UP,
)
from collectors.sources import kernel
from collectors.sources.rdma import RdmaPorts
from collectors.sources.sampler import AbsentError
from tests.collectors.sources.readings import read, write

WORDS = {"counters/port_rcv_data": 100, "counters/port_xmit_data": 200}


def port(root, files, device="mlx5_0", number=1):
    folder = root / f"class/infiniband/{device}/ports/{number}"
    write(folder, {"state": "4: ACTIVE", **files})
    return RdmaPorts(root)


def moved(source):
    return read(source).by(LINK_BYTES, "direction")


@pytest.mark.parametrize("layer", ["InfiniBand", "Ethernet"])
@pytest.mark.parametrize(
    ("rate", "speed"), [("400 Gb/sec (4X NDR)", 50e9), ("2.5 Gb/sec (1X SDR)", 312.5e6)]
)
def test_words_are_four_bytes_at_any_width_on_infiniband_and_roce(tmp_path, layer, rate, speed):
    source = port(tmp_path, {**WORDS, "link_layer": layer, "rate": rate})
    assert moved(source) == {"receive": 400, "transmit": 800}
    assert source.snapshot()() == {"mlx5_0/1": (400, 800)}
    assert read(source).by(LINK_SPEED, "link") == {"mlx5_0/1": speed}


def test_port_gives_its_discards_and_its_wait(tmp_path):
    files = {"counters/port_xmit_discards": 5, "counters/port_xmit_wait": 77}
    values = read(port(tmp_path, files))
    assert values.by(LINK_DROPS, "direction") == {"transmit": 5}
    assert values.one(LINK_TRANSMIT_WAIT) == 77


@pytest.mark.parametrize(
    ("layer", "rate", "ticks", "seconds"),
    [
        ("InfiniBand", "400 Gb/sec (4X NDR)", 10**9, 0.16),
        ("InfiniBand", "100 Gb/sec (2X HDR)", 10**9, 0.64),
        ("InfiniBand", "400 Gb/sec (4X NDR)", 0, 0.0),
        ("InfiniBand", "400 Gb/sec (4X NDR)", 2**32 - 1, None),
        ("InfiniBand", "100 Gb/sec (4X EDR)", 10**9, None),
        ("InfiniBand", "", 10**9, None),
        ("Ethernet", "400 Gb/sec (4X NDR)", 10**9, None),
    ],
)
def test_wait_is_given_as_time_only_where_the_tick_is_known(tmp_path, layer, rate, ticks, seconds):
    source = port(tmp_path, {"link_layer": layer, "rate": rate, "counters/port_xmit_wait": ticks})
    assert read(source).one(LINK_TRANSMIT_WAIT_SECONDS) == pytest.approx(seconds)


def test_wait_neither_jumps_when_the_rate_changes_nor_falls_when_ticks_are_cleared(tmp_path):
    source, seconds = RdmaPorts(tmp_path), []
    for gigabits, ticks in [(400, 10**9), (200, 10**9), (200, 2 * 10**9), (200, 10**8)]:
        port(tmp_path, {"rate": f"{gigabits} Gb/sec (4X)", "counters/port_xmit_wait": ticks})
        seconds.append(read(source).one(LINK_TRANSMIT_WAIT_SECONDS))
    assert seconds == pytest.approx([0.16, 0.16, 0.48, 0.512])


def test_snapshot_opens_two_files_a_port_and_none_that_failed(tmp_path, monkeypatch):
    port(tmp_path, dict.fromkeys(WORDS, "N/A (no PMA)"), "mlx5_1")
    port(tmp_path, {"hw_counters/rx_bytes": 1, "hw_counters/tx_bytes": 2}, "rdmap16s0")
    read(source := port(tmp_path, WORDS))
    opened, attribute = [], kernel.attribute
    monkeypatch.setattr(kernel, "attribute", lambda path: opened.append(path) or attribute(path))
    assert source.snapshot()() == {"mlx5_0/1": (400, 800), "rdmap16s0/1": (1, 2)}
    assert len([path for path in opened if path.is_relative_to(tmp_path)]) == 4


def test_port_without_counters_does_not_wipe_out_the_others(tmp_path):
    port(tmp_path, dict.fromkeys(WORDS, "N/A (no PMA)"), device="i40iw0")
    port(tmp_path, {}, device="irdma0")
    (tmp_path / "class/infiniband/bare0").mkdir()
    port(tmp_path, WORDS)
    source = port(tmp_path, WORDS, number=2)
    assert read(source).by(LINK_BYTES, "link", direction="receive") == {
        "mlx5_0/1": 400,
        "mlx5_0/2": 400,
    }
    assert set(source.snapshot()()) == {"mlx5_0/1", "mlx5_0/2"}


def test_saturated_counters_are_unknown_and_not_idle(tmp_path):
    stuck = {
        "counters/port_rcv_data": 2**32 - 1,
        "counters/port_xmit_data": 2**64 - 1,
        "counters/port_xmit_wait": 2**32 - 1,
        "counters/port_xmit_discards": 2**16 - 1,
    }
    source = port(tmp_path, stuck)
    assert read(source).samples == [PORT_UP.sample(1, port="mlx5_0/1")]
    assert source.snapshot()() == {}


def test_old_stack_is_read_from_its_64_bit_counters(tmp_path):
    wide = {"counters_ext/port_rcv_data_64": 2**40, "counters_ext/port_xmit_data_64": 2**41}
    assert moved(port(tmp_path, WORDS | wide)) == {"receive": 2**42, "transmit": 2**43}


def test_efa_counts_plain_bytes(tmp_path):
    source = port(tmp_path, {"hw_counters/rx_bytes": 100, "hw_counters/tx_bytes": 200}, "rdmap16s0")
    assert moved(source) == {"receive": 100, "transmit": 200}


@pytest.mark.parametrize(
    ("driver", "gigabits", "speed"),
    [("efa", 100, None), ("efa", 400, 50e9), ("mlx5_core", 100, 12.5e9), ("mlx5_core", 0, None)],
)
def test_rate_that_may_be_a_fallback_is_unknown(tmp_path, driver, gigabits, speed):
    source = port(tmp_path, {"rate": f"{gigabits} Gb/sec (4X EDR)"}, "card0")
    device = tmp_path / "class/infiniband/card0/device"
    device.mkdir()
    (device / "driver").symlink_to(tmp_path / "bus/pci/drivers" / driver)
    assert read(source).one(LINK_SPEED) == speed


def test_ionic_adds_unicast_and_multicast_bytes(tmp_path):
    counts = {"rx_rdma_ucast": 100, "rx_rdma_mcast": 5, "tx_rdma_ucast": 200}
    files = {f"hw_counters/{name}_bytes": count for name, count in counts.items()}
    assert moved(port(tmp_path, files, "ionic_0")) == {"receive": 105, "transmit": 200}


def test_node_without_a_live_port_is_an_absence(tmp_path):
    with pytest.raises(AbsentError):
        read(RdmaPorts(tmp_path))
    with pytest.raises(AbsentError):
        port(tmp_path, {**WORDS, "state": "1: DOWN"}).snapshot()()


def test_port_that_comes_up_joins_fast_sampling_at_the_next_read(tmp_path):
    source = port(tmp_path, WORDS)
    assert set(source.snapshot()()) == {"mlx5_0/1"}
    port(tmp_path, WORDS, number=2)
    read(source)
    assert set(source.snapshot()()) == {"mlx5_0/1", "mlx5_0/2"}


@pytest.mark.parametrize(("state", "is_up"), [("4: ACTIVE", 1), ("2: INIT", 0), ("1: DOWN", 0)])
def test_every_port_says_whether_it_is_up_and_how_often_it_went_down(tmp_path, state, is_up):
    values = read(port(tmp_path, {"state": state, "counters/link_downed": 2}))
    assert values.by(PORT_UP, "port") == {"mlx5_0/1": is_up}
    assert values.by(PORT_ERRORS, "kind") == {"downed": 2}


def test_port_that_is_down_has_no_traffic_and_not_the_rate_that_its_driver_makes_up(tmp_path):
    values = read(port(tmp_path, {**WORDS, "state": "1: DOWN", "rate": "10 Gb/sec (4X SDR)"}))
    assert [values.one(metric) for metric in (LINK_BYTES, LINK_SPEED, PORT_SPEED)] == [None] * 3


def test_errors_are_read_twice_a_minute_and_when_the_state_changes(tmp_path):
    now = [0.0]
    source, seen = RdmaPorts(tmp_path, lambda: now[0]), []
    for now[0], state in [(0, "ACTIVE"), (29, "ACTIVE"), (30, "ACTIVE"), (31, "DOWN")]:
        port(tmp_path, {"state": state, "counters/symbol_error": now[0]})
        seen.append(read(source).one(PORT_ERRORS, kind="symbol"))
    assert seen == [0, 0, 30, 31]
