"""The collector sums records of many steps, and those of a job that an older release started."""

import json
import struct

import pytest

from collectors.storage.step_formats import FIELDS_BY_FORMAT
from tests.collectors.exporter.spools import header, record


def test_job_in_format_1_is_followed_with_its_traffic_unknown(spool):
    fields = FIELDS_BY_FORMAT[1]

    def old_record(step):
        values = {"step": step, "steps": 300, "end": spool.now, "compute": 1.0, "workers": 256}
        layout = "<" + "".join(code for _, code in fields)
        return struct.pack(layout, *(values.get(name, 0) for name, _ in fields))

    run = spool.run(format=1).write("rank0.steps", header(format=1, fields=fields))
    counters = {"format": 1, "time": spool.now, "state": "finished", "samples": []}
    run.write("job-counters.json", json.dumps(counters).encode())
    for step in (300, 600):
        run.write("rank0.steps", old_record(step))
        shown = spool.read()
        assert shown.values("steps_total") == shown.values("timed_steps_total") == [step]
    assert (shown.states(), shown.values("loader_workers")) == (["finished"], [256])
    assert shown.values("step_sent_bytes_total") == shown.values("early_step_sent_bytes") == []


def test_header_with_another_formats_fields_is_damaged(spool):
    spool.run().write("rank0.steps", header(format=1) + record(1, spool.now))
    assert spool.read().skipped("damaged") == 1


def test_traffic_is_summed_until_it_is_unknown(spool):
    traffic = {"local_wait": 0.125, "sent_bytes": 8, "sent_gradient_bytes": 4}
    traffic |= {"untimed_bytes": 2, "blocking_bytes": 1}
    records = (record(step, spool.now, **traffic) for step in (1, 2))
    run = spool.run().write("rank0.steps", header() + b"".join(records))
    shown = spool.read()
    assert shown.values("step_local_wait_seconds_total") == [0.25]
    for name in traffic.keys() - {"local_wait"}:
        assert shown.values(f"step_{name}_total") == [2 * traffic[name]]
    run.write("rank0.steps", record(3, spool.now))
    shown = spool.read()
    assert (shown.values("steps_total"), shown.values("step_sent_bytes_total")) == ([3], [])


def test_distribution_counts_steps_and_not_records(spool):
    run = spool.run().write("rank0.steps", header())
    for step in range(1, 1000, 100):
        many = record(step + 99, spool.now, steps=99, timed_steps=0, compute=0.099)
        run.write("rank0.steps", record(step, spool.now, compute=0.004) + many)
    shown = spool.read()
    assert shown.values("step_duration_seconds_count") == [1000]
    assert shown.values("timed_steps_total") == [10]
    assert shown.values("step_percentile_seconds") == pytest.approx([0.001] * 2, rel=0.01)
