import os

import pytest

from collectors import metrics
from collectors.sources import gpu
from collectors.sources.amd import hip_uuid
from collectors.sources.sampler import AbsentError
from telemetry.cli import doctor
from tests.collectors.sources.amdgpu import SENSORS, UUID, card
from tests.collectors.sources.readings import read, write

IDENTITY = {metrics.GPU_UP.name, metrics.GPU_INFO.name}


@pytest.fixture(autouse=True)
def no_nvidia_driver(monkeypatch):
    def absent(clock):
        raise AbsentError("no NVIDIA driver")

    monkeypatch.setattr(gpu, "nvidia_gpus", absent)


def gpus(sysfs, timeout_seconds=30):
    return read(gpu.NodeGpus(timeout_seconds, sysfs=sysfs))


def names(values):
    return {series.name for series, _ in values.samples}


def test_card_gives_its_figures_in_base_units_under_the_uuid_that_a_rank_reports(tmp_path):
    card(tmp_path)
    found = gpus(tmp_path)
    assert found.one(metrics.GPU_UP, index="0") == 1
    assert found.one(metrics.GPU_INFO, gpu=UUID, index="0", model="Instinct MI210") == 1
    assert found.by(metrics.GPU_UTILIZATION, "gpu") == {UUID: 0.93}
    assert found.one(metrics.GPU_MEMORY_USED) == 20 * 2**30
    assert found.one(metrics.GPU_MEMORY_SIZE) == 64 * 2**30
    assert (found.one(metrics.GPU_POWER), found.one(metrics.GPU_POWER_LIMIT)) == (281, 300)
    assert found.one(metrics.GPU_TEMPERATURE) == 61
    assert found.by(metrics.GPU_CLOCK, "clock") == {"sm": 1655e6, "memory": 1600e6}
    assert found.by(metrics.GPU_CLOCK_LIMIT, "clock") == {"sm": 1700e6, "memory": 1600e6}
    assert found.one(metrics.GPU_BUS_SPEED, bus="pcie") == pytest.approx(31.5e9, rel=1e-3)


def test_id_that_rocm_reads_comes_before_the_devices_own(tmp_path):
    card(tmp_path)
    card(tmp_path, {"unique_id": None}, number=1)
    nodes = {
        "0/properties": "cpu_cores_count 64\ndrm_render_minor 0",
        "1/properties": "drm_render_minor 129\nunique_id 11",
        "2/properties": "drm_render_minor 128\nunique_id 18446744073709551615",
    }
    write(tmp_path / "class/kfd/kfd/topology/nodes", nodes)
    assert list(gpus(tmp_path).by(metrics.GPU_INFO, "gpu")) == [hip_uuid(2**64 - 1), hip_uuid(11)]


@pytest.mark.parametrize("unique_id", [None, "0000000000000000", "N/A"])
def test_graphics_with_no_unique_id_are_no_gpu(tmp_path, unique_id):
    card(tmp_path, {"unique_id": unique_id})
    with pytest.raises(AbsentError, match="no NVIDIA driver, and no AMD card"):
        gpus(tmp_path)


def test_other_sensors_stand_in_for_those_that_a_card_lacks(tmp_path):
    lacking = {f"hwmon/hwmon4/{n}": None for n in ("power1_average", "temp1_input", "freq1_input")}
    card(tmp_path, lacking | {"hwmon/hwmon4/power1_input": 650_000_000, "product_name": None})
    found = gpus(tmp_path)
    assert (found.one(metrics.GPU_POWER), found.one(metrics.GPU_TEMPERATURE)) == (650, 74)
    assert found.one(metrics.GPU_CLOCK, clock="sm") == 1650e6
    assert found.one(metrics.GPU_INFO, model="AMD 0x740f") == 1


@pytest.mark.parametrize(
    ("changes", "metric"),
    [
        ({"gpu_busy_percent": None}, metrics.GPU_UTILIZATION),
        ({"gpu_busy_percent": 65535}, metrics.GPU_UTILIZATION),
        ({"current_compute_partition": "CPX"}, metrics.GPU_UTILIZATION),
        ({"hwmon/hwmon4/power1_average": 0}, metrics.GPU_POWER),
        ({"hwmon/hwmon4/power1_cap": 0}, metrics.GPU_POWER_LIMIT),
        ({"mem_info_vram_total": 0}, metrics.GPU_MEMORY_USED),
    ],
)
def test_unknown_figure_is_left_out(tmp_path, changes, metric):
    card(tmp_path, changes)
    found = gpus(tmp_path)
    assert (found.one(metric), found.one(metrics.GPU_UP)) == (None, 1)


def test_idle_card_reads_zero(tmp_path):
    card(tmp_path, {"gpu_busy_percent": 0})
    assert gpus(tmp_path).one(metrics.GPU_UTILIZATION) == 0


def test_bus_speed_is_the_slots_where_the_cards_own_bridge_is_faster(tmp_path):
    slot = card(tmp_path).parent
    write(slot, {"current_link_speed": "8.0 GT/s PCIe", "current_link_width": 4})
    assert gpus(tmp_path).one(metrics.GPU_BUS_SPEED) == pytest.approx(3.94e9, rel=1e-3)
    for folder in (slot, *slot.glob("0000:*")):
        write(folder, {"current_link_speed": "Unknown"})
    assert gpus(tmp_path).one(metrics.GPU_BUS_SPEED) is None


def test_suspended_card_is_listed_and_none_of_its_sensors_is_opened(tmp_path):
    device = card(tmp_path, {"power/runtime_status": "suspended"})
    for name in (*SENSORS, "current_link_speed"):
        (device / name).unlink()
        os.mkfifo(device / name)  # Opening one would hang, and the card would count as lost.
    found = gpus(tmp_path, timeout_seconds=5)
    assert (names(found), found.one(metrics.GPU_UP)) == (IDENTITY, 1)


def test_card_that_may_suspend_is_read_only_while_a_process_uses_rocm(tmp_path):
    card(tmp_path, {"power/control": "auto"})
    (processes := tmp_path / "class/kfd/kfd/proc").mkdir(parents=True)
    assert names(gpus(tmp_path)) == IDENTITY
    (processes / "4242").mkdir()
    assert gpus(tmp_path).one(metrics.GPU_UTILIZATION) == 0.93


def test_card_that_does_not_answer_is_lost_and_the_other_is_read(tmp_path):
    card(tmp_path, dict.fromkeys(SENSORS, "") | {"unique_id": "1f"})
    card(tmp_path, number=1)
    found = gpus(tmp_path)
    assert found.by(metrics.GPU_UP, "index") == {"0": 0, "1": 1}
    assert found.by(metrics.GPU_MEMORY_USED, "gpu").keys() == {UUID}


def test_doctor_names_the_card(tmp_path, monkeypatch, capsys):
    card(tmp_path)
    monkeypatch.setattr(doctor, "node_sources", lambda: {"gpu": gpu.NodeGpus(30, sysfs=tmp_path)})
    doctor.main(None)
    assert "1 GPU: Instinct MI210; no SM activity" in capsys.readouterr().out
