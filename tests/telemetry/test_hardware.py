"""Faults as a user meets them, from a stand-in driver and a made-up sysfs."""

import re

import pytest

from collectors.sources.rdma import RdmaPorts
from telemetry.cli import doctor
from tests.collectors.jobs import python
from tests.collectors.sources import nvml
from tests.collectors.sources.readings import write
from tests.commands import diagnosed, telemetry

# It waits until the recorder has read the cards, breaks one, and fails as a rank would.
BREAKS_ITS_GPU = python("""
import glob, os, time
def wait_for(metric):
    files = lambda: glob.glob(os.environ["TELEMETRY_HOME"] + "/runs/*/*/counters-*")
    while not any(metric in open(path).read() for path in files()):
        time.sleep(0.05)
wait_for("gpu_errors_total")
with open(os.environ["NVML_XIDS"], "w") as file:
    print("0 48", file=file)
wait_for("gpu_xid_timestamp_seconds")
time.sleep(0.5)
raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
""")


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("nvml"))


def test_job_that_a_gpu_ends_is_told_so_in_text_json_and_html(driver, tmp_path):
    gpus = nvml.environment(driver, gpus=2, xids=tmp_path / "xids", field_4=1)
    answer = telemetry("run", "--run-id", "job", "--", *BREAKS_ITS_GPU, env=gpus, timeout=120)
    said = r"GPU 0 on \S+ reported Xid 48 .* That is when the job stopped\."
    assert re.search(said, " ".join(answer.stderr.split()))
    # Counters are not due for half a minute, so the Xid has had them read.
    faults = diagnosed("job")["hardware_faults"]
    assert [(each["kind"], each["explains"]) for each in faults] == [
        ("xid", "failure"),
        ("ecc", "failure"),
    ]
    assert telemetry("diagnose", "job", "--html", tmp_path / "page.html").returncode == 0
    assert re.search(said, (tmp_path / "page.html").read_text())


def faulty(output):
    return re.findall(r"^faulty +(.*?)  +(.*)$", output, re.MULTILINE)


def test_doctor_names_faulty_cards_and_no_slot_that_is_narrow_by_design(driver):
    broken = nvml.environment(driver, gpus=3, field_145=1, field_4=2, field_3=9, pcie_lanes_2=4)
    rows = faulty(telemetry("doctor", env=broken).stdout)
    assert [(part, text.split(".")[0]) for part, text in rows] == [
        ("gpu 0", "a memory row could not be remapped"),
        ("gpu 0", "2 uncorrectable memory errors since its last reset"),
        ("gpu 2", "4 PCIe lanes, where its peers have 16"),
    ]
    narrow = nvml.environment(driver, gpus=2, pcie_lanes=8)
    assert faulty(telemetry("doctor", env=narrow).stdout) == []


def test_doctor_lists_ports_that_are_down_and_blames_only_one_that_was_up(
    tmp_path, monkeypatch, capsys
):
    for number, falls in enumerate((0, 2)):
        files = {"state": "1: DOWN", "counters/link_downed": falls}
        write(tmp_path / f"class/infiniband/mlx5_{number}/ports/1", files)
    monkeypatch.setattr(doctor, "node_sources", lambda: {"rdma": RdmaPorts(tmp_path)})
    assert doctor.main(None) == 0
    output = capsys.readouterr().out
    assert re.search(r"rdma +not active: mlx5_0/1, mlx5_1/1\n", output)
    assert faulty(output) == [
        ("mlx5_1/1", "it has been up, and went down 2 times. Check its cable.")
    ]
