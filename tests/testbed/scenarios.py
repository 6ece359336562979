"""Jobs with a bottleneck put there on purpose. The product is never told any of this."""

from collections.abc import Callable
from dataclasses import dataclass, field

# Width, and the batch that gives each about the same compute: 4.2 MB and 9.4 MB of gradients.
SIZES = {"small": (512, 1024), "large": (768, 640)}
MEGABYTE = 1 << 20
ANY = "any"


@dataclass(frozen=True)
class Scenario:
    name: str
    verdict: str
    cause: str | None
    job: dict = field(default_factory=dict)
    link_megabits: float | None = None
    disk_bytes_per_second: float | None = None
    stragglers: tuple[int, ...] = ()
    relief: dict | None = None  # A change to the job. Without one, relief is lifting the caps.
    store_megabits: float | None = None
    trouble: Callable | None = None  # From troubles.py.
    hosts: int = 2
    pinned: bool = True  # Each host to one core.
    torchrun: bool = True  # Without it a job starts some seconds sooner.
    segments: tuple[str, ...] = ()
    says: tuple[str, ...] = ()  # Words that the evidence or the advice must hold.


def scenarios(size):
    width, batch = SIZES[size]
    scale = (width / 512) ** 2
    less_compute = {"batch": batch // 4}

    def scenario(name, verdict, cause, job=(), **rest):
        return Scenario(name, verdict, cause, {"width": width, "batch": batch, **dict(job)}, **rest)

    def capped_link(name, sync):
        return scenario(name, "network", "bandwidth", {"sync": sync}, link_megabits=70 * scale)

    def slow(name, rank, **rest):
        job = {"slow_rank": rank, "slow_passes": 14}
        return scenario(name, "compute", "cpu", job, relief={"slow_passes": 0}, **rest)

    found = [
        scenario("plain", "compute", "cpu", {"steps": 24}, relief=less_compute),
        scenario(
            "hidden-link",
            "compute",
            "cpu",
            {"stem_passes": 24},
            link_megabits=160 * scale,
            relief=less_compute,
        ),
        scenario(
            "hidden-disk",
            "compute",
            "cpu",
            {"disk_bytes": MEGABYTE, "workers": 1, "stem_passes": 8},
            disk_bytes_per_second=8 * MEGABYTE,
            relief=less_compute,
        ),
        scenario(
            "accumulation",
            "compute",
            "cpu",
            {"accumulate": 4},
            link_megabits=400 * scale,
            relief=less_compute,
        ),
        slow("slow-rank", 1, stragglers=(1,)),
        slow("rotating-slow-rank", "rotating"),
        capped_link("link-ddp", "ddp"),
        capped_link("link-fsdp", "fsdp"),
        capped_link("link-by-hand", "by-hand"),
        scenario(
            "disk",
            "io",
            "disk",
            {"disk_bytes": 2 * MEGABYTE, "workers": int(size == "large")},
            disk_bytes_per_second=3 * MEGABYTE,
        ),
        scenario(
            "remote-data",
            "io",
            "remote-storage",
            {"store_bytes": 16 * MEGABYTE, "workers": int(size == "small")},
            link_megabits=200,
        ),
        scenario(
            "preprocessing",
            "io",
            "preprocessing",
            {"preprocess_seconds": 0.6, "workers": int(size == "large")},
            relief={"preprocess_seconds": 0},
        ),
        scenario(
            "checkpoints",
            "io",
            "checkpoint",
            {"checkpoint_every": 5},
            disk_bytes_per_second=1.8 * MEGABYTE * scale,
        ),
    ]
    return {each.name: each for each in found}
