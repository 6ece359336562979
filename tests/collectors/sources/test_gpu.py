import pickle
import subprocess
import sys
import time
from pathlib import Path

import pytest

from collectors import metrics
from collectors.sources.sampler import State
from tests.collectors.sources import amdgpu, nvml
from tests.collectors.sources.nvml import fault
from tests.collectors.sources.readings import Values

GIB = 2**30
READER = """
import pathlib, pickle, sys
from collectors.sources.sampler import Sampler
from collectors.sources.gpu import NodeGpus

reads, apart, timeout = map(float, sys.argv[1:4])
now, readings = 100.0, []
gpus = NodeGpus(timeout, lambda: now, sysfs=pathlib.Path(sys.argv[4]))
sampler = Sampler({"gpu": gpus}, timeout_seconds=60)
for _ in range(int(reads)):
    readings.append(sampler.read()["gpu"])
    now += apart
pickle.dump(readings, sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("nvml"))


def readings(folder, *faults, reads=2, seconds_apart=1, timeout=30, sysfs=None, **settings):
    arguments = (reads, seconds_apart, timeout, sysfs or folder)
    child = subprocess.run(
        [sys.executable, "-c", READER, *map(str, arguments)],
        env=nvml.environment(folder, *faults, **settings),
        cwd=Path(metrics.__file__).parents[1],
        capture_output=True,
        timeout=60,
    )
    assert (child.returncode, child.stderr) == (0, b"")
    return pickle.loads(child.stdout)


def last(*arguments, **options):
    reading = readings(*arguments, **options)[-1]
    assert reading.state is State.OK, reading.reason
    return Values(reading.samples)


def test_healthy_card_gives_every_metric_in_base_units(driver):
    gpu = last(driver)
    assert gpu.one(metrics.GPU_UP, index="0") == 1
    assert gpu.one(metrics.GPU_INFO, gpu=nvml.uuid(0), index="0", model="Stand-in H100") == 1
    assert gpu.one(metrics.GPU_UTILIZATION) == 0.97
    assert gpu.one(metrics.GPU_SM_ACTIVITY) == 0.85
    assert gpu.one(metrics.GPU_TENSOR_ACTIVITY) == 0.45
    assert gpu.one(metrics.GPU_MEMORY_USED) == 30 * GIB
    assert gpu.one(metrics.GPU_MEMORY_SIZE) == 80 * GIB
    assert gpu.one(metrics.GPU_POWER) == 612.5
    assert gpu.one(metrics.GPU_POWER_LIMIT) == 700
    assert gpu.one(metrics.GPU_TEMPERATURE) == 64
    assert gpu.by(metrics.GPU_CLOCK, "clock") == {"sm": 1755e6, "memory": 2600e6}
    assert gpu.by(metrics.GPU_CLOCK_LIMIT, "clock") == {"sm": 1980e6, "memory": 2619e6}
    assert bus(gpu, "pcie") == {"transmit": 2000, "receive": 1000}
    declared = {name for name in metrics.METRICS if name.startswith("telemetry_gpu_")}
    elsewhere = (metrics.GPU_DRIVERS, metrics.GPU_DRAM_ACTIVITY, metrics.GPU_ENGINE_ACTIVITY)
    declared.remove(metrics.GPU_XID_TIME.name)
    assert {series.name for series, _ in gpu.samples} == declared - {m.name for m in elsewhere}


@pytest.mark.parametrize(
    ("setting", "value", "metric"),
    [
        ("utilization", 2**32 - 1, metrics.GPU_UTILIZATION),
        ("utilization", 250, metrics.GPU_UTILIZATION),
        ("milliwatts", 2**32 - 1, metrics.GPU_POWER),
        ("sm_percent", 2**47, metrics.GPU_SM_ACTIVITY),
        ("reasons", 2**63 - 1024, metrics.GPU_THROTTLED),
    ],
)
def test_blank_or_stray_value_is_left_out_and_the_rest_is_kept(driver, setting, value, metric):
    names = {series.name for series, _ in last(driver, **{setting: value}).samples}
    assert {series.name for series, _ in last(driver).samples} - names == {metric.name}


def bus(gpu, name):
    return gpu.by(metrics.GPU_BUS_BYTES, "direction", bus=name)


@pytest.mark.parametrize(
    ("generation", "lanes", "speed"),
    [(5, 16, 63.02e9), (3, 8, 7.877e9), (1, 16, 4e9), (0, 0, None)],
)
def test_bus_speed_follows_the_links_generation_and_width(driver, generation, lanes, speed):
    gpu = last(driver, pcie_generation=generation, pcie_lanes=lanes)
    assert gpu.one(metrics.GPU_BUS_SPEED, bus="pcie") == (speed and pytest.approx(speed, rel=1e-3))


def test_amd_cards_are_numbered_on_from_nvidias(driver, tmp_path):
    amdgpu.card(tmp_path)
    gpus = last(driver, sysfs=tmp_path, gpus=2)
    assert gpus.by(metrics.GPU_UP, "index") == {"0": 1, "1": 1, "2": 1}
    assert gpus.by(metrics.GPU_INFO, "gpu", index="2") == {amdgpu.UUID: 1}


def test_each_of_eight_cards_is_named_by_its_uuid(driver):
    activity = last(driver, gpus=8).by(metrics.GPU_SM_ACTIVITY, "gpu")
    assert activity == {nvml.uuid(index): 0.85 for index in range(8)}


def test_no_library_is_an_absence(tmp_path):
    (tmp_path / nvml.LIBRARY).touch()  # It cannot be loaded, and hides any real one.
    reading = readings(tmp_path)[-1]
    assert (reading.state, reading.reason) == (State.ABSENT, "no NVIDIA driver, and no AMD card")


def test_no_driver_is_an_absence(driver):
    reading = readings(driver, fault("Init", nvml.DRIVER_NOT_LOADED))[-1]
    assert (reading.state, reading.reason) == (State.ABSENT, "no NVIDIA driver, and no AMD card")


def test_driver_without_cards_is_an_absence(driver):
    assert [reading.state for reading in readings(driver, gpus=0)] == [State.ABSENT] * 2


@pytest.mark.parametrize(
    ("status", "words"), [(nvml.UNKNOWN, "Unknown Error"), (nvml.VERSION_MISMATCH, "mismatch")]
)
def test_driver_that_cannot_start_is_a_failure_with_its_reason(driver, status, words):
    reading = readings(driver, fault("Init", status))[-1]
    assert reading.state is State.FAILED
    assert words in reading.reason


def test_mig_card_is_not_reported_as_idle(driver):
    gpu = last(
        driver,
        fault("Utilization", nvml.NOT_SUPPORTED),
        fault("MemoryInfo", nvml.NO_PERMISSION),
        fault("GpmSampleGet", nvml.NOT_SUPPORTED),
    )
    for metric in (metrics.GPU_UTILIZATION, metrics.GPU_SM_ACTIVITY, metrics.GPU_MEMORY_USED):
        assert gpu.one(metric) is None
    assert (gpu.one(metrics.GPU_UP), gpu.one(metrics.GPU_POWER)) == (1, 612.5)


QUERIES = ("Utilization", "Power", "Temperature", "Memory", "Clock", "Field", "Gpm")


def test_card_that_supports_no_query_is_up_and_gives_no_zeros(driver):
    gpu = last(driver, *(fault(call, nvml.NOT_SUPPORTED) for call in (*QUERIES, "Name", "Pcie")))
    assert dict(gpu.samples) == {
        metrics.GPU_UP.series(index="0"): 1,
        metrics.GPU_INFO.series(gpu=nvml.uuid(0), index="0", model="unknown"): 1,
    }


@pytest.mark.parametrize(
    ("faults", "memory"), [([fault("Memory", nvml.NOT_SUPPORTED)], 1), ([], 0)]
)
def test_card_with_shared_memory_keeps_its_other_metrics(driver, faults, memory):
    gpu = last(driver, *faults, memory=memory)
    assert gpu.one(metrics.GPU_MEMORY_USED) is gpu.one(metrics.GPU_MEMORY_SIZE) is None
    assert gpu.one(metrics.GPU_UTILIZATION) == 0.97


def test_one_query_that_fails_does_not_mark_the_card_lost(driver):
    gpu = last(driver, fault("PowerUsage", nvml.UNKNOWN))
    assert (gpu.one(metrics.GPU_UP), gpu.one(metrics.GPU_POWER)) == (1, None)


@pytest.mark.parametrize(
    "faults",
    [
        [fault("Utilization", nvml.LOST, gpu=0, after=1)],
        [fault("Utilization", nvml.RESET_REQUIRED, gpu=0)],
        [fault("Handle", nvml.LOST, gpu=0)],
        [fault("Handle", nvml.UNKNOWN, gpu=0)],
        [fault(call, nvml.UNKNOWN, gpu=0) for call in QUERIES],
    ],
    ids=["mid-run", "needs reset", "lost handle", "unknown handle", "unknown to every query"],
)
def test_lost_card_is_marked_and_its_neighbour_is_still_read(driver, faults):
    gpus = last(driver, *faults, gpus=2)
    assert gpus.by(metrics.GPU_UP, "index") == {"0": 0, "1": 1}
    assert gpus.by(metrics.GPU_UTILIZATION, "gpu") == {nvml.uuid(1): 0.97}


def test_card_that_the_user_may_not_open_is_not_called_lost(driver):
    gpus = last(driver, fault("Handle", nvml.NO_PERMISSION, gpu=0), gpus=2)
    assert gpus.by(metrics.GPU_UP, "index") == {"1": 1}
    assert readings(driver, fault("Handle", nvml.NO_PERMISSION))[-1].state is State.ABSENT


def test_hung_card_hides_no_other_and_lets_the_process_exit(driver):
    gpus = last(driver, fault("PowerUsage", nvml.HANG, gpu=0), gpus=2, reads=1, timeout=2)
    assert gpus.by(metrics.GPU_UP, "index") == {"0": 0, "1": 1}
    assert gpus.by(metrics.GPU_POWER, "gpu") == {nvml.uuid(1): 612.5}


@pytest.mark.parametrize(
    ("bits", "reasons"),
    [
        (0x1 | 0x2 | 0x10 | 0x100 | 1 << 40, set()),
        (0x4 | 0x20, {"power_cap", "thermal"}),
        (0x8 | 0x40, {"slowdown", "thermal"}),
        (0x80, {"power_brake"}),
    ],
)
def test_only_clock_events_that_hold_work_back_are_throttling(driver, bits, reasons):
    throttled = last(driver, reasons=bits).by(metrics.GPU_THROTTLED, "reason")
    names = ("power_cap", "slowdown", "thermal", "power_brake")
    assert throttled == {name: int(name in reasons) for name in names}


def test_activity_needs_two_samples_more_than_100_ms_apart(driver):
    found = [Values(reading.samples) for reading in readings(driver, reads=3, seconds_apart=0.06)]
    assert [gpu.one(metrics.GPU_SM_ACTIVITY) for gpu in found] == [None, None, 0.85]


@pytest.mark.parametrize("call", ["GpmSampleGet", "GpmMetricsGet"])
def test_activity_that_is_refused_mid_run_vanishes_alone(driver, call):
    found = readings(driver, fault(call, nvml.NO_PERMISSION, after=3), reads=5)
    before, after = Values(found[2].samples), Values(found[4].samples)
    assert before.one(metrics.GPU_SM_ACTIVITY) == 0.85
    assert after.one(metrics.GPU_SM_ACTIVITY) is None
    assert (after.one(metrics.GPU_UP), bus(after, "pcie")["transmit"]) == (1, 8000)


@pytest.mark.parametrize(
    ("faults", "gpm"), [([], 0), ([fault("GpmSampleAlloc", nvml.NO_MEMORY, after=1)], 1)]
)
def test_card_without_gpm_is_up_and_has_no_activity(driver, faults, gpm):
    gpu = last(driver, *faults, gpm=gpm)
    assert (gpu.one(metrics.GPU_UP), gpu.one(metrics.GPU_SM_ACTIVITY)) == (1, None)


@pytest.mark.parametrize("setting", ["gpm_refused", "gpm_nan"])
def test_each_activity_figure_is_checked_on_its_own(driver, setting):
    gpu = last(driver, **{setting: 5})
    assert (gpu.one(metrics.GPU_SM_ACTIVITY), gpu.one(metrics.GPU_TENSOR_ACTIVITY)) == (0.85, None)


@pytest.mark.parametrize(
    ("generation", "moved"),
    [
        (4, {"transmit": 4 * 30 * 1024, "receive": 4 * 20 * 1024}),
        (5, {"transmit": 4 * 5000, "receive": 4 * 7000}),
        (0, {}),
    ],
)
def test_nvlink_traffic_is_bytes_over_all_links(driver, generation, moved):
    assert bus(last(driver, nvlink=generation), "nvlink") == moved


def test_nvlink_total_keeps_rising_after_a_reset(driver):
    assert bus(last(driver, reads=4, reset_after=2), "nvlink")["transmit"] == 3 * 4 * 30 * 1024


def test_pcie_counter_that_wraps_keeps_counting(driver):
    gpu = last(driver, reads=5, pcie_bytes=3 * GIB, gpm=0)
    assert bus(gpu, "pcie") == {"transmit": 12 * GIB, "receive": 6 * GIB}


def test_pcie_counter_that_wraps_several_times_between_reads_counts_in_full(driver):
    gpu = last(driver, reads=3, pcie_bytes=21 * GIB)
    assert bus(gpu, "pcie") == {"transmit": 42 * GIB, "receive": 21 * GIB}


@pytest.mark.parametrize(("age", "used"), [("old", 31 * GIB), ("future", 30 * GIB)])
def test_renamed_calls_work_on_a_driver_that_has_only_one_name(tmp_path, age, used):
    gpu = last(nvml.build(tmp_path, age))
    assert gpu.one(metrics.GPU_UP) == 1
    assert gpu.one(metrics.GPU_TEMPERATURE) == 64
    assert gpu.one(metrics.GPU_THROTTLED, reason="power_cap") == 1
    assert gpu.one(metrics.GPU_MEMORY_USED) == used


def errors(gpu):
    return gpu.by(metrics.GPU_ERRORS, "kind", gpu=nvml.uuid(0))


def test_errors_remapping_and_lanes_come_from_their_own_fields(driver):
    fields = {3: 7, 4: 1, 143: 2, 94: 30, 38: 50, 59: 3, 144: 1}
    gpus = last(driver, gpus=2, pcie_lanes_1=4, **{f"field_{n}": v for n, v in fields.items()})
    assert errors(gpus) == {
        "ecc_corrected": 7,
        "ecc_uncorrected": 1,
        "remapped_rows": 2,
        "pcie_replay": 30,
        "nvlink_crc": 50,
        "nvlink_recovery": 3,
    }
    remapping = gpus.by(metrics.GPU_ROW_REMAPPING, "state", gpu=nvml.uuid(0))
    assert remapping == {"pending": 1, "failed": 0}
    assert gpus.by(metrics.GPU_PCIE_LANES, "gpu") == {nvml.uuid(0): 16, nvml.uuid(1): 4}
    assert gpus.one(metrics.GPU_PCIE_LANES_LIMIT, gpu=nvml.uuid(1)) == 16


@pytest.mark.parametrize(
    ("generation", "counts"),
    [(4, {"nvlink_crc": 4 * 5, "nvlink_recovery": 4}), (5, {"nvlink_recovery": 4 * 2}), (0, {})],
)
def test_nvlink_errors_are_summed_over_links_where_the_totals_read_zero(driver, generation, counts):
    found = errors(last(driver, nvlink=generation, field_163=5, field_162=1, field_215=2))
    assert {kind: n for kind, n in found.items() if kind.startswith("nvlink")} == counts


def test_error_counters_are_read_twice_a_minute_and_served_in_between(driver):
    found = readings(driver, reads=5, seconds_apart=10, field_94=1)
    assert [errors(Values(each.samples))["pcie_replay"] for each in found] == [1, 1, 1, 2, 2]


def test_xid_is_dated_and_outlasts_its_card(driver, tmp_path):
    (xids := tmp_path / "xids").write_text("0 48\n0 79\n1 13\n")
    began = time.time()
    gpus = last(driver, fault("Handle", nvml.LOST, 0, 2), gpus=2, xids=xids)
    assert gpus.by(metrics.GPU_UP, "index") == {"0": 0, "1": 1}
    times = gpus.by(metrics.GPU_XID_TIME, "xid", gpu=nvml.uuid(0))
    assert times.keys() == {"48", "79"}
    assert began < times["48"] <= times["79"] < time.time()
    assert gpus.by(metrics.GPU_XID_TIME, "xid", gpu=nvml.uuid(1)).keys() == {"13"}


def test_a_card_has_a_bounded_number_of_xid_series(driver, tmp_path):
    (xids := tmp_path / "xids").write_text("".join(f"0 {code}\n" for code in range(1, 101)))
    codes = last(driver, xids=xids).by(metrics.GPU_XID_TIME, "xid")
    assert sorted(map(int, codes)) == list(range(85, 101))


def test_card_without_events_keeps_its_counters(driver):
    gpu = last(driver, fault("RegisterEvents", nvml.NOT_SUPPORTED), field_4=1)
    assert errors(gpu)["ecc_uncorrected"] == 1


def test_query_for_errors_that_hangs_costs_neither_the_load_nor_the_xids(driver, tmp_path):
    (xids := tmp_path / "xids").write_text("0 119\n")
    gpu = last(driver, fault("error_fields", nvml.HANG), timeout=5, xids=xids)
    assert (gpu.one(metrics.GPU_UP), gpu.one(metrics.GPU_UTILIZATION), errors(gpu)) == (1, 0.97, {})
    assert gpu.by(metrics.GPU_XID_TIME, "xid").keys() == {"119"}
