"""Jobs that fool people, and tools."""

from functools import partial

from tests.testbed import troubles
from tests.testbed.scenarios import ANY, MEGABYTE, Scenario

SPIN = "while True: pass"
EXPERIMENT = "import numpy; a = numpy.ones((300, 300), 'f')\nwhile True: a @ a"


def hard_cases():
    def case(name, verdict, cause, job, **rest):
        return Scenario(name, verdict, cause, job, torchrun=False, **rest)

    def on_one_host(name, verdict, cause, job, **rest):
        return case(name, verdict, cause, {"steps": 24, **job}, hosts=1, **rest)

    found = [
        case(
            "latency",
            "network",
            "latency",
            {"width": 64, "batch": 8192, "sync": "many-small"},
            trouble=partial(troubles.delay, one_way_seconds=0.005),
            says=("fewer, larger collectives",),
        ),
        case("loss", "network", "loss", {"batch": 256}, trouble=partial(troubles.loss, percent=4)),
        case(
            "one-slow-link",
            "network",
            "bandwidth",
            {"batch": 16, "device_seconds": 0.1, "sync": "by-hand"},
            hosts=4,
            trouble=partial(troubles.one_slow_link, host="host2", megabits=100),
            says=("rate limits of host2",),
        ),
        case(
            "other-traffic",
            "network",
            "bandwidth",
            {"batch": 512},
            link_megabits=200,
            trouble=troubles.other_traffic,
            says=("not this job's", "eth0 on host0"),
        ),
        case(
            "paced-sender",
            "network",
            None,
            {"pacing_bytes_per_second": 10 * MEGABYTE},
            says=("paces the sender",),
        ),
        case(
            "idle-interface",
            "network",
            "bandwidth",
            {},
            link_megabits=100,
            trouble=troubles.idle_interface,
            says=("IFNAME=eth1",),
        ),
        case(
            "parameter-server",
            "network",
            "bandwidth",
            {"sync": "parameter-server"},
            link_megabits=150,
        ),
        case(
            "sparse-gradients", "compute", "cpu", {"sync": "sparse", "steps": 24}, link_megabits=20
        ),
        case(
            "rare-rounds",
            "network",
            "bandwidth",
            {"sync": "rounds", "batch": 256, "steps": 41},
            link_megabits=25,
        ),
        case(
            "all-to-all",
            "network",
            "bandwidth",
            {"sync": "all-to-all", "width": 256},
            link_megabits=100,
            says=("not gradients",),
        ),
        case(
            "pipeline", "compute", "cpu", {"sync": "pipeline", "steps": 24}, says=("work in turn",)
        ),
        on_one_host(
            "too-few-threads", "compute", "cpu", {}, pinned=False, says=("OMP_NUM_THREADS=2",)
        ),
        on_one_host(
            "too-many-threads", "compute", "cpu", {"threads": 8}, says=("OMP_NUM_THREADS=1",)
        ),
        on_one_host(
            "too-few-workers",
            "io",
            "preprocessing",
            {"workers": 1, "preprocess_seconds": 0.25},
            pinned=False,
            says=("num_workers=",),
        ),
        on_one_host(
            "cpu-quota",
            "compute",
            "throttled",
            {"steps": 16},
            trouble=partial(troubles.cpu_quota, cores=0.4),
            says=("to 1 core",),
        ),
        on_one_host(
            "noisy-neighbour",
            "compute",
            "cpu",
            {},
            trouble=partial(troubles.neighbours, command=SPIN, count=1),
            says=("1 core of its own",),
        ),
        on_one_host(
            "rival-experiments",
            "compute",
            "cpu",
            {},
            pinned=False,
            trouble=partial(troubles.neighbours, command=EXPERIMENT, count=3),
            says=("run 2 at a time",),
        ),
        case(
            "changing",
            "io",
            "preprocessing",
            {"steps": 40, "preprocess_seconds": 0.4, "preprocess_from_step": 20},
            segments=("compute", "io"),
        ),
        case(
            "warm-up-and-evaluation",
            "network",
            "bandwidth",
            {"steps": 24, "slow_first_steps": 4, "evaluate_every": 10},
            link_megabits=100,
        ),
        Scenario("restart", "network", "bandwidth", {"crash_at_step": 4}, link_megabits=100),
        case(
            "hang",
            "inconclusive",
            None,
            {"hang_at_step": 14},
            says=("Rank 1 on host1 stopped in its data phase",),
        ),
        case(
            "close-call",
            ANY,
            ANY,
            {"sync": "by-hand", "stem_passes": 0, "preprocess_seconds": 0.3, "batch": 128},
            link_megabits=120,
            says=("close call",),
        ),
    ]
    return {each.name: each for each in found}
