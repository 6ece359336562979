"""The small sources: CPU, memory, disks, NFS and pressure, and the set as a whole."""

import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from collectors import metrics
from collectors.sources import job_sources, node_sources
from collectors.sources.cpu import Cpu
from collectors.sources.disks import Disks
from collectors.sources.memory import NodeMemory
from collectors.sources.nfs import NfsMounts
from collectors.sources.pressure import Pressure
from collectors.sources.sampler import AbsentError, Sampler, State
from collectors.sources.tree import JobTree
from tests.collectors.sources.readings import Values, read, write


def test_every_source_works_or_is_absent_on_this_node():
    tree = JobTree()
    tree.refresh([os.getpid()], {os.getpid(): 0})
    readings = Sampler(node_sources() | job_sources(tree), timeout_seconds=60).read()
    faults = {n: r.reason for n, r in readings.items() if r.state not in (State.OK, State.ABSENT)}
    assert faults == {}
    values = Values(sample for reading in readings.values() for sample in reading.samples)
    assert "lo" in values.by(metrics.LINK_BYTES, "link")


def test_cpu_time_is_cumulative_on_any_thread_and_counts_guests_once(tmp_path, monkeypatch):
    ticks = os.sysconf("SC_CLK_TCK")
    # User, nice, system, idle, iowait, irq, softirq, steal, and two guest times within user's.
    seconds = (100, 20, 3, 5000, 60, 4, 5, 7, 50, 10)
    write(tmp_path, {"stat": "cpu  " + " ".join(str(n * ticks) for n in seconds)})
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    source = Cpu()
    with ThreadPoolExecutor() as pool:
        both = read(source), pool.submit(read, source).result()
    expected = {"busy": 132, "idle": 5000, "iowait": 60, "steal": 7}
    assert [values.by(metrics.CPU_SECONDS, "mode") for values in both] == [expected] * 2


def test_memory_is_in_bytes_and_counts_the_page_cache_as_available(tmp_path, monkeypatch):
    sizes = {"MemTotal": 8000, "MemFree": 100, "MemAvailable": 6000, "Cached": 5900}
    sizes |= dict.fromkeys(("Buffers", "Shmem", "Active", "Inactive"), 1)
    write(tmp_path, {"meminfo": "\n".join(f"{name}: {n} kB" for name, n in sizes.items())})
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    values = read(NodeMemory())
    assert values.one(metrics.MEMORY_SIZE) == 8000 * 1024
    assert values.one(metrics.MEMORY_AVAILABLE) == 6000 * 1024


STAT = "11 12 1000 14 15 16 3000 18 1 2500 21 0 0 0 0 0 0"


def disks(root, hardware, virtual=()):
    write(root, {f"block/{name}/stat": STAT for name in (*hardware, *virtual)})
    write(root, {f"block/{name}/device/model": "disk" for name in hardware})
    return Disks(root)


def test_disk_sectors_are_512_bytes_whatever_the_disk_uses(tmp_path):
    write(tmp_path, {"block/sda/queue/hw_sector_size": 4096})
    values = read(disks(tmp_path, ["sda"]))
    assert values.by(metrics.DISK_BYTES, "operation") == {"read": 512_000, "write": 1_536_000}
    assert values.one(metrics.DISK_BUSY_SECONDS) == 2.5


def test_raid_lvm_loop_devices_and_partitions_are_counted_on_the_disks_beneath(tmp_path):
    source = disks(tmp_path, ["sda", "nvme0n1"], ["md0", "dm-0", "loop0", "zram0", "sda/sda1"])
    assert set(read(source).by(metrics.DISK_BUSY_SECONDS, "disk")) == {"sda", "nvme0n1"}


def test_multipath_nvme_is_counted_on_its_paths(tmp_path):
    source = disks(tmp_path, ["nvme0n1", "nvme0c0n1", "nvme0c1n1", "nvme1n1"])
    found = read(source).by(metrics.DISK_BUSY_SECONDS, "disk")
    assert set(found) == {"nvme0c0n1", "nvme0c1n1", "nvme1n1"}


def test_disk_that_is_pulled_out_does_not_hide_the_rest(tmp_path):
    source = disks(tmp_path, ["sda", "sdb"])
    (tmp_path / "block/sda/stat").unlink()
    assert set(read(source).by(metrics.DISK_BUSY_SECONDS, "disk")) == {"sdb"}


def test_pressure_is_seconds_in_which_some_task_waited(tmp_path):
    means = "avg10=0.00 avg60=1.50 avg300=0.00"
    for resource, total in (("cpu", 1_500_000), ("io", 250_000), ("memory", 0)):
        write(
            tmp_path, {f"pressure/{resource}": f"some {means} total={total}\nfull {means} total=9"}
        )
    found = read(Pressure(tmp_path)).by(metrics.PRESSURE_SECONDS, "resource")
    assert found == {"cpu": 1.5, "io": 0.25, "memory": 0}


@pytest.mark.parametrize("source", [Disks, NfsMounts, Pressure])
def test_missing_kernel_files_are_an_absence(tmp_path, source):
    with pytest.raises(AbsentError):
        read(source(tmp_path))


def mount(root, *mounts):
    """Each is an export, a folder, a device number and the bytes fetched. A tenth were written."""
    stats, info = ["device /dev/sda1 mounted on / with fstype ext4"], []
    for export, folder, device, fetched in mounts:
        stats += [
            f"device {export} mounted on {folder} with fstype nfs4 statvers=1.1",
            "\topts:\trw,vers=4.2",
            "\tevents:\t1 2 3 4 5 6 7 8",
            f"\tbytes:\t999999 888888 7 6 {fetched} {fetched // 10} 5 4 ",
            "\tper-op statistics",
            "\t        READ: 1 1 0 100 200 0 0 0",
            "",
        ]
        info.append(f"40 25 0:{device} / {folder} rw - nfs4 {export} rw")
    write(root, {"self/mountstats": "\n".join(stats), "self/mountinfo": "\n".join(info)})
    return NfsMounts(root)


def nfs_bytes(source):
    return read(source).by(metrics.NFS_BYTES, "operation")


def test_nfs_counts_what_reached_the_servers_and_not_cache_hits(tmp_path):
    source = mount(tmp_path, ("a:/x", "/data", 50, 1000), ("b:/y", r"/my\040home", 51, 200))
    assert nfs_bytes(source) == {"read": 1200, "write": 120}


def test_nfs_mounts_of_one_file_system_count_once(tmp_path):
    mounts = [
        ("a:/x", "/data", 50, 1000),
        ("a:/x", "/bind", 50, 1000),
        ("a:/x/sub", "/s", 50, 1000),
    ]
    assert nfs_bytes(mount(tmp_path, *mounts))["read"] == 1000


def test_nfs_total_does_not_fall_when_a_mount_expires_or_returns(tmp_path):
    source = mount(tmp_path, ("a:/x", "/data", 50, 1000), ("b:/y", "/home", 51, 200))
    totals = [nfs_bytes(source)["read"]]
    for mounts in ([("a:/x", "/data", 50, 1100)], [("a:/x", "/data", 50, 30)], []):
        mount(tmp_path, *mounts)
        totals.append(nfs_bytes(source)["read"])
    assert totals == [1200, 1300, 1330, 1330]


def test_node_with_only_local_mounts_has_no_nfs(tmp_path):
    with pytest.raises(AbsentError):
        read(mount(tmp_path))
