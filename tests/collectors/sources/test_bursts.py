import threading
import time

import pytest

from collectors.metrics import LINK_ACTIVE_SECONDS, LINK_SUSTAINED_BYTES, LINK_SUSTAINED_SECONDS
from collectors.sources.bursts import INTERVAL_SECONDS, BurstMeter, Bursts
from collectors.sources.sampler import AbsentError
from tests.collectors.sources.readings import Values, read
from tests.commands import eventually

TICK = 0.02
CAP = 12_500_000  # 100 Mbit/s.
FULL = int(CAP * TICK)


class Links:
    def __init__(self, **counts):
        self.counts = counts

    def snapshot(self):
        if not self.counts:
            raise AbsentError("no link")
        return dict(self.counts).copy


def metered(intervals):
    meter = BurstMeter()
    for moved in intervals:
        meter.add(TICK, moved, 0)
    return meter


def rate(meter):
    return meter.sustained_bytes / meter.sustained_seconds


def observed(counts):
    """Counts of one link, a tick apart. None is a tick in which the link is gone."""
    links = Links()
    bursts = Bursts(links)
    for tick, count in enumerate(counts):
        links.counts = {"eth0": count} if count else {"lo": (0, 0)}
        bursts.observe(tick * TICK)
    return Values(bursts.samples())


def test_capped_link_shows_its_cap_and_its_time_on_the_wire():
    meter = metered(([FULL // 3, *[FULL] * 15, FULL // 2] + [0] * 8) * 20)
    assert rate(meter) == pytest.approx(CAP)
    assert meter.active_seconds == pytest.approx(20 * 17 * TICK)
    assert meter.sustained_seconds == pytest.approx(20 * 15 * TICK)


def test_short_bursts_on_a_fast_link_show_no_ceiling():
    meter = metered(([3_000_000, 1_000_000] + [0] * 13) * 20)
    assert meter.sustained_seconds == 0
    assert meter.active_seconds == pytest.approx(20 * 2 * TICK)


def test_token_bucket_peak_is_not_taken_for_the_rate():
    meter = metered(([10 * FULL, *[FULL] * 20] + [0] * 10) * 20)
    assert rate(meter) == pytest.approx(CAP)
    assert meter.active_seconds == pytest.approx(20 * 21 * TICK, rel=0.05)


def test_segments_further_apart_than_the_samples_give_the_mean_rate():
    assert rate(metered([65_536, 0] * 100)) == pytest.approx(65_536 / (2 * TICK))


def test_background_traffic_does_not_join_bursts_together():
    meter = metered(([FULL] * 10 + [FULL // 50] * 10) * 20)
    assert rate(meter) == pytest.approx(CAP)
    assert meter.active_seconds == pytest.approx(20 * 10 * TICK)


def test_idle_traffic_is_no_burst():
    assert metered([500] * 200).active_seconds == 0


def test_link_that_slows_for_good_is_measured_at_its_new_rate():
    meter = metered([100 * FULL] * 100 + [FULL] * 2000)
    before = meter.active_seconds
    for _ in range(100):
        meter.add(TICK, FULL, 0)
    assert meter.active_seconds - before == pytest.approx(100 * TICK)


@pytest.mark.parametrize("ticks", [(50,), (49, 51), (100,)])
def test_counter_that_refreshes_slowly_gives_no_ceiling_and_does_not_look_idle(ticks):
    intervals = [moved for n in ticks for moved in [0] * (n - 1) + [n * FULL]] * 30
    meter = metered(intervals)
    assert meter.sustained_seconds == 0
    assert meter.active_seconds == pytest.approx(len(intervals) * TICK, rel=0.05)


def test_one_short_burst_a_second_on_a_counter_known_to_be_quick_stays_short():
    meter = metered([100, 100] + ([0] * 49 + [FULL]) * 30)
    assert meter.active_seconds == pytest.approx(30 * TICK)


def test_acknowledgements_of_a_download_are_no_burst():
    values = observed((tick * FULL, tick * FULL // 40) for tick in range(51))
    assert values.by(LINK_ACTIVE_SECONDS, "direction") == pytest.approx(
        {"receive": 1.0, "transmit": 0.0}
    )


def test_counter_reset_costs_one_interval_and_leaves_the_rate_alone():
    values = observed(
        [(0, 10**12 + n * FULL) for n in range(26)] + [(0, n * FULL) for n in range(26)]
    )
    seconds = values.one(LINK_SUSTAINED_SECONDS, direction="transmit")
    assert values.one(LINK_SUSTAINED_BYTES, direction="transmit") / seconds == pytest.approx(CAP)
    assert values.one(LINK_ACTIVE_SECONDS, direction="transmit") == pytest.approx(1.0)


def test_bytes_from_before_a_link_appeared_are_no_burst():
    values = observed([None, (10**12, 10**12), (10**12, 10**12)])
    assert values.by(LINK_ACTIVE_SECONDS, "direction") == {"receive": 0, "transmit": 0}


def test_sampling_starts_once_there_is_a_link_and_outlives_its_loss():
    links = Links()
    bursts = Bursts(links)
    with pytest.raises(AbsentError):
        read(bursts)
    links.counts = {"eth0": (0, 0)}
    read(bursts)
    links.counts = {}
    time.sleep(5 * INTERVAL_SECONDS)
    links.counts = {"eth0": (0, 10**9)}
    assert eventually(lambda: read(bursts).one(LINK_ACTIVE_SECONDS, direction="transmit"))


class CostlyLinks:
    """Each count takes 5 ms of CPU, until the test is over."""

    def __init__(self):
        self.times = []

    def snapshot(self):
        if len(self.times) < 13:
            self.times.append(time.monotonic())
            until = time.thread_time() + 0.005
            while time.thread_time() < until:
                pass
        return dict


def test_links_that_are_costly_to_read_are_read_less_often():
    links = CostlyLinks()
    read(Bursts(links))
    eventually(lambda: len(links.times) == 13)
    assert links.times[-1] - links.times[-2] > 5 * INTERVAL_SECONDS


class ThreadClock(threading.local):
    """What is set on it holds for one thread. Other tests' sampling threads keep the real clock."""

    def __getattr__(self, name):
        return getattr(time, name)


def test_links_are_sampled_slowly_while_quiet_and_fast_again_once_they_carry_traffic(monkeypatch):
    links, pauses = Links(eth0=(0, 0)), []
    bursts = Bursts(links)
    clock = ThreadClock()
    clock.sleep, clock.monotonic, clock.thread_time = pauses.append, lambda: sum(pauses), float
    monkeypatch.setattr("collectors.sources.bursts.time", clock)

    def pause_after(seconds, bytes_per_second):
        for _ in range(seconds):
            until = sum(pauses) + 1
            links.counts = {"eth0": (0, links.counts["eth0"][1] + bytes_per_second)}
            bursts.sample_while(lambda until=until: sum(pauses) < until)
            bursts.samples()
        return pauses[-1]

    assert pause_after(20, 1000) == INTERVAL_SECONDS
    assert pause_after(20, 1000) == 10 * INTERVAL_SECONDS
    assert pause_after(2, CAP) == INTERVAL_SECONDS


@pytest.mark.parametrize(
    ("reads_sleep", "read_seconds", "interval"),
    [
        (True, [0.008] * 10, 0.4),
        (True, [0.0001] * 9 + [0.1], INTERVAL_SECONDS),
        (False, [0.008] * 10, INTERVAL_SECONDS),
    ],
)
def test_reads_that_sleep_in_the_firmware_are_budgeted_by_wall_time(
    monkeypatch, reads_sleep, read_seconds, interval
):
    pauses, slept = [], []

    class SleepingLinks:
        def snapshot(self):
            slept.append(read_seconds[len(slept) % 10])
            return dict

    clock = ThreadClock()
    clock.sleep, clock.thread_time = pauses.append, float
    clock.monotonic = lambda: sum(pauses) + sum(slept)
    monkeypatch.setattr("collectors.sources.bursts.time", clock)
    Bursts(SleepingLinks(), reads_sleep).sample_while(lambda: len(pauses) < 20)
    assert pauses[-1] == pytest.approx(interval)
