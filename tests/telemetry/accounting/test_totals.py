"""Slow nodes, the CSV and the metrics, from made-up records."""

import csv
import io
import random

import pytest
from prometheus_client.parser import text_string_to_metric_families

from telemetry.accounting.exports import to_csv
from telemetry.accounting.exposition import MOST_JOBS, exposition
from telemetry.accounting.slow_nodes import find_slow_nodes
from telemetry.accounting.totals import build_report
from telemetry.models.counters import Span
from tests.telemetry.accounting.records import DAY, HOUR, NOW, job, judged

WEEK = Span(NOW - 7 * DAY, NOW)


def test_node_is_slow_only_if_it_is_in_different_jobs():
    def slow_in(*run_ids):
        records = [judged(job(run_id), compared=("a", "b"), slow=["b"]) for run_id in run_ids]
        return [(each.node, each.slow_jobs) for each in find_slow_nodes(records)]

    assert (slow_in("1"), slow_in("1", "1"), slow_in("1", "2")) == ([], [], [("b", 2)])


def test_stragglers_that_fall_on_any_node_name_only_the_one_that_has_far_more():
    chance, nodes, records = random.Random(0), [f"n{number}" for number in range(64)], []
    for number in range(3000):
        own = chance.sample(nodes, 4)
        slow = [node for node in own if chance.random() < (0.3 if node == "n7" else 0.03)]
        records.append(judged(job(str(number)), compared=tuple(own), slow=slow))
    assert [each.node for each in find_slow_nodes(records)] == ["n7"]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", 'a,"b"\n=1'])
def test_name_is_one_cell_of_text_in_a_spreadsheet(name):
    report = build_report([judged(job(name, owner=name))], WEEK)
    for by, column in (("user", "user"), ("job", "run_id")):
        [row] = csv.DictReader(io.StringIO(to_csv(report, by)))
        assert row[column].lstrip()[0] not in "=+-@"
        assert row[column].endswith(name[-2:])
        assert float(row["gpu_hours_lost_idle"]) == 1


def test_series_stay_bounded_over_10_000_jobs():
    def samples(finished, running):
        ended = [judged(job(f"f{number}")) for number in range(finished)]
        live = [judged(job(f"r{n}", NOW - HOUR, NOW, "running")) for n in range(running)]
        page = exposition(build_report([*ended, *live], WEEK)).decode()
        return [each for family in text_string_to_metric_families(page) for each in family.samples]

    assert len(samples(10_000, 0)) == len(samples(1, 0)) < 20
    crowded = samples(0, MOST_JOBS + 500)
    assert len(crowded) < 3 * MOST_JOBS + 20
    assert [each.value for each in crowded if each.name.endswith("skipped_jobs")] == [500]
