import threading
from types import SimpleNamespace

import pytest

from collectors.metrics import MEMORY_SIZE, SOURCE_DURATION, SOURCE_UP
from collectors.sources.sampler import (
    AbsentError,
    Sampler,
    SourceReading,
    State,
    samples_and_health,
)
from tests.collectors.sources.readings import Values
from tests.commands import eventually

SAMPLE = MEMORY_SIZE.sample(1)
HEALTHY = SimpleNamespace(read=lambda: [SAMPLE])


def raising(error, *first):
    def read():
        yield from first
        raise error

    return SimpleNamespace(read=read)


class Gated:
    """Answers once for each release, with the number of the call."""

    def __init__(self):
        self.gate = threading.Semaphore(0)
        self.calls = 0

    def read(self):
        self.calls += 1
        self.gate.acquire()
        return [MEMORY_SIZE.sample(self.calls)]


def test_absent_broken_and_hung_sources_are_told_apart_and_stop_no_other():
    sources = {
        "hung": Gated(),
        "absent": raising(AbsentError("no such card")),
        "broken": raising(OSError("bad file")),
        "healthy": HEALTHY,
    }
    readings = Sampler(sources, timeout_seconds=1.5).read()
    assert {name: (r.state, r.reason, r.samples) for name, r in readings.items()} == {
        "hung": (State.HUNG, "it does not answer", ()),
        "absent": (State.ABSENT, "no such card", ()),
        "broken": (State.FAILED, "bad file", ()),
        "healthy": (State.OK, "", (SAMPLE,)),
    }


def test_source_that_breaks_halfway_keeps_what_it_gave_and_names_its_error():
    reading = Sampler({"half": raising(KeyError(), SAMPLE)}, 30).read()["half"]
    assert (reading.state, reading.reason, reading.samples) == (State.FAILED, "KeyError", (SAMPLE,))


@pytest.mark.parametrize("error", [AbsentError(), ValueError()])
def test_source_is_tried_again_at_the_next_read(error):
    source = raising(error)
    sampler = Sampler({"source": source}, 30)
    assert sampler.read()["source"].state is not State.OK
    source.read = HEALTHY.read
    assert sampler.read()["source"].state is State.OK


def test_sources_are_read_at_the_same_time():
    together = threading.Barrier(3, timeout=20)
    source = SimpleNamespace(read=lambda: [MEMORY_SIZE.sample(together.wait())])
    readings = Sampler(dict.fromkeys("abc", source), 30).read()
    assert {reading.state for reading in readings.values()} == {State.OK}


def test_hung_source_is_neither_called_again_nor_waited_for_again(monkeypatch):
    timeouts = []

    class RecordingEvent(threading.Event):
        def wait(self, timeout=None):
            if timeout is not None:
                timeouts.append(timeout)
            return super().wait(timeout)

    threads = SimpleNamespace(Event=RecordingEvent, Thread=threading.Thread)
    monkeypatch.setattr("collectors.sources.sampler.threading", threads)
    source = Gated()
    sampler = Sampler({"hung": source}, 0.2)
    sampler.read()
    eventually(lambda: source.calls)
    assert {sampler.read()["hung"].state for _ in range(100)} == {State.HUNG}
    assert timeouts[1:] == [0] * 100
    assert source.calls == 1


def test_hung_source_that_comes_back_gives_fresh_values():
    source = Gated()
    sampler = Sampler({"source": source}, 0.05)
    assert sampler.read()["source"].state is State.HUNG
    source.gate.release(1000)
    assert eventually(lambda: any(value > 1 for _, value in sampler.read()["source"].samples))


def test_source_that_is_always_late_is_heard_once_for_each_answer():
    source = Gated()
    sampler = Sampler({"slow": source}, 0.01)
    assert sampler.read()["slow"].state is State.HUNG
    for call in (1, 2):
        source.gate.release()
        assert eventually(lambda: sampler.read()["slow"].samples) == (MEMORY_SIZE.sample(call),)
        assert sampler.read()["slow"].state is State.HUNG


def test_health_is_reported_for_every_source_but_an_absent_one():
    readings = {str(state): SourceReading(state, 0.25) for state in State}
    readings["ok"] = SourceReading(State.OK, 0.5, (SAMPLE,))
    values = Values(samples_and_health(readings))
    assert values.by(SOURCE_UP, "source") == {"ok": 1, "failed": 0, "hung": 0}
    assert values.by(SOURCE_DURATION, "source") == {"ok": 0.5, "failed": 0.25, "hung": 0.25}
    assert values.one(MEMORY_SIZE) == 1


@pytest.mark.parametrize(("error", "state"), [(AbsentError(), "absent"), (ValueError(), "ok")])
def test_only_an_absent_source_is_left_alone_for_a_while(error, state):
    source = raising(error)
    sampler = Sampler({"source": source}, 30, absent_seconds=600)
    sampler.read()
    source.read = HEALTHY.read
    assert sampler.read()["source"].state == state
