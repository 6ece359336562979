"""A collector whose container has no NVML, on a node with and without NVIDIA's cards."""

from collectors.exporter.collector import NodeCollector
from collectors.exporter.expected_gpus import ExpectedGpus
from collectors.sources.sampler import AbsentError


class NoNvml:
    reads = 0

    def read(self):
        self.reads += 1
        raise AbsentError("there is no NVIDIA driver")


def served(gpus, sysfs):
    collector = NodeCollector("gpu1", {"gpu": ExpectedGpus(gpus, sysfs)})
    collector.refresh()
    return collector.page("")[0].decode()


def test_cards_that_cannot_be_read_are_a_failure_with_a_repair(tmp_path, capfd):
    for name in ("0000:17:00.0", "0000:2a:00.0", "module"):
        (tmp_path / "bus/pci/drivers/nvidia" / name).mkdir(parents=True)
    assert 'telemetry_source_up{node="gpu1",source="gpu"} 0' in served(gpus := NoNvml(), tmp_path)
    [warning] = capfd.readouterr().err.splitlines()
    assert "driver holds 2 of them" in warning
    assert "runtimeClassName: nvidia" in warning
    assert gpus.reads == 1


def test_node_with_no_cards_is_no_failure(tmp_path, capfd):
    assert 'source_up{node="gpu1",source="gpu"}' not in served(NoNvml(), tmp_path)
    assert capfd.readouterr().err == ""
