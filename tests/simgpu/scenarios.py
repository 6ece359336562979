"""Named jobs on the simulated GPU, and the changes that are really made to each."""

from dataclasses import dataclass, field, replace

from tests.accuracy.truth import RELIEFS, UNCHANGED
from tests.simgpu.jobs.job import PERIOD

GIGABIT = 125e6  # In bytes a second.
MEGABYTE = 1 << 20
FAST_BUS = 20e9


@dataclass(frozen=True)
class Scenario:
    """`job` holds fields of `Job`. By default, 8.4 MB of gradients and 52 GFLOP a step."""

    name: str
    job: dict = field(default_factory=dict)
    tflops: float = 0.4
    link_megabits: float | None = None
    rdma_bytes_per_second: float | None = None
    hosts: int = 2
    gpus: int = 1  # On each host.
    bus_bytes_per_second: float = FAST_BUS
    pcie_bytes_per_second: float = FAST_BUS
    disk_bytes_per_second: float | None = None
    store_megabits: float | None = None
    compute_cause: str = "gpu"
    rerun_steps: int = PERIOD  # Timed after each change. A multiple of PERIOD.

    def doubled(self, *names):
        return replace(self, **{n: 2 * getattr(self, n) for n in names if getattr(self, n)})

    def with_job(self, **changes):
        return replace(self, job=self.job | changes)

    @property
    def causes(self):
        """The cause that goes with each verdict, should that be the right one."""
        loading = {
            "preprocess_seconds": "preprocessing",
            "disk_bytes": "disk",
            "store_bytes": "remote-storage",
            "checkpoint_every": "checkpoint",
            "copied_bytes": "host-to-device",
        }
        return {
            "compute": self.compute_cause,
            "network": "intra-node" if self.bus_bytes_per_second < FAST_BUS else "bandwidth",
            "io": next((cause for name, cause in loading.items() if self.job.get(name)), None),
        }

    def stages(self):
        """By what-if, the scenario after that change."""
        short = self.with_job(steps=1 + self.rerun_steps)
        stages = {
            RELIEFS["network"]: short.doubled(
                "link_megabits", "rdma_bytes_per_second", "bus_bytes_per_second"
            ),
            RELIEFS["compute"]: short.doubled("tflops"),
            UNCHANGED: short,
        }
        if self.causes["io"]:
            stages[RELIEFS["io"]] = short.doubled(
                "disk_bytes_per_second", "store_megabits", "pcie_bytes_per_second"
            ).with_job(preprocess_seconds=self.job.get("preprocess_seconds", 0) / 2)
        if self.job["framework"] == "ddp" and not self.causes["io"]:
            if "accumulate" not in self.job:
                stages["accumulate=2"] = short.with_job(accumulate=2)
            if "half_gradients" not in self.job:  # Last, as the job cannot undo it.
                stages["gradients=0.5x"] = short.with_job(half_gradients=True)
        return stages


def _scenario(name, framework, job=(), **speeds):
    return Scenario(name, {"framework": framework, **dict(job)}, **speeds)


SLOW_GENERATOR = {"source": "generator", "preprocess_seconds": 0.3}
RUNS_AHEAD = {"log_every": PERIOD, "source": "resident"}
SCENARIOS = {
    each.name: each
    for each in (
        _scenario("fsdp2", "fsdp2", link_megabits=300),
        _scenario("fsdp1", "fsdp1", link_megabits=300),
        _scenario("megatron-tp", "megatron-tp", tflops=0.5, link_megabits=2000),
        _scenario("megatron-recompute", "megatron-recompute", link_megabits=2500),
        _scenario("graph", "graph", tflops=0.8, link_megabits=250),
        _scenario("graph-compute", "graph", RUNS_AHEAD, tflops=0.2, link_megabits=2000),
        _scenario("ddp-generator", "ddp", SLOW_GENERATOR, tflops=1, link_megabits=2000),
        _scenario("fsdp2-generator", "fsdp2", SLOW_GENERATOR, tflops=1, link_megabits=4000),
        _scenario("zero2", "zero2", tflops=0.6, link_megabits=300),
        _scenario("ddp-large-buckets", "ddp", {"bucket_megabytes": 25}, link_megabits=300),
        _scenario("ddp", "ddp", RUNS_AHEAD, link_megabits=250),
        _scenario("ddp-compute", "ddp", RUNS_AHEAD, tflops=0.2, link_megabits=600),
        _scenario("ddp-bf16", "ddp", {"half_gradients": True}, link_megabits=130),
        _scenario("ddp-accumulate", "ddp", {"accumulate": 2}, link_megabits=800),
        _scenario("ddp-worker", "ddp", {"workers": 1, "preprocess_seconds": 0.3}),
        _scenario(
            "ddp-checkpoint",
            "ddp",
            {"checkpoint_every": PERIOD},
            tflops=0.6,
            disk_bytes_per_second=8 * MEGABYTE,
        ),
        _scenario("host-to-device", "ddp", {"copied_bytes": 1 << 29}, pcie_bytes_per_second=2e9),
        _scenario("compiled", "compiled", link_megabits=250),
        _scenario("fsdp2-compute", "fsdp2", tflops=0.18, link_megabits=2000),
        _scenario("fsdp2-bus", "fsdp2", hosts=1, gpus=2, bus_bytes_per_second=40e6),
        _scenario("fsdp2-rdma", "fsdp2", rdma_bytes_per_second=0.3 * GIGABIT),
        _scenario("hybrid", "hybrid", gpus=2, rdma_bytes_per_second=0.2 * GIGABIT),
        _scenario("hybrid-bus", "hybrid", gpus=2, bus_bytes_per_second=40e6),
        _scenario("dtensor", "dtensor", link_megabits=2000),
        _scenario("megatron-dp", "megatron-dp", tflops=0.8, link_megabits=400),
        _scenario("zero3", "zero3", link_megabits=300),
        _scenario(
            "zero3-offload",
            "zero3-offload",
            {"width": 1536, "tokens": 512},
            tflops=0.5,
            rdma_bytes_per_second=400 * GIGABIT,
            compute_cause="host",
        ),
        _scenario("pipeline", "pipeline", tflops=0.8, link_megabits=400),
        _scenario(
            "pipeline-bubble",
            "pipeline",
            {"microbatches": 1},
            tflops=0.2,
            rdma_bytes_per_second=400 * GIGABIT,
        ),
        _scenario("experts", "experts", link_megabits=1600),
    )
}
