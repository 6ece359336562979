"""What is done to queries and to `--match` before a server sees them."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from telemetry.errors import TelemetryError
from telemetry.stores.prometheus.client import Grid
from telemetry.stores.prometheus.match import parse_match
from telemetry.stores.prometheus.promql import one_of
from telemetry.stores.prometheus.rewriting import narrowed, split_until


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("cluster=east", 'cluster="east"'),
        ('cluster="east"', 'cluster="east"'),
        (" cluster == 'us east' ", 'cluster="us east"'),
        ('{a="b",c=~"d"}', 'a="b",c=~"d"'),
        ("{ c!~d|e , a!=b, }", 'a!="b",c!~"d|e"'),
        ("a=b c=d", 'a="b",c="d"'),
        ('a=""', 'a=""'),
        (r'a=~"x\.y",b=~"x\\.y",c=~x\.y', r'a=~"x\\.y",b=~"x\\.y",c=~"x\\.y"'),
        (r"""a='"} or up{b="\'' """, r'''a="\"} or up{b=\"'"'''),
        ("k8s.cluster.name=east", '"k8s.cluster.name"="east"'),
        ("{}", ""),
    ],
)
def test_match_is_read_as_people_type_it(typed, meant):
    assert ",".join(map(str, parse_match(typed))) == meant


@pytest.mark.parametrize(
    "typed",
    [
        "east",
        "cluster=",
        "cluster:east",
        'cluster="east',
        'up{a="b"}',
        '{a="b"} or {c="d"}',
        "__name__=up",
        "a=b\nc=d",
        "a=\udcff",
        "a=" + "b" * 1000,
    ],
    ids=ascii,
)
def test_other_matches_are_refused(typed):
    with pytest.raises(TelemetryError, match="--match"):
        parse_match(typed)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("up", "up{M}"),
        ("vector(time())", "vector(time())"),
        ('{__name__="up"} > 1e+06', '{M,__name__="up"} > 1e+06'),
        ('up{a="} up by (x) \\" {"}', 'up{M,a="} up by (x) \\" {"}'),
        ("max by (a) (max_over_time(a:b{}[5m]))", "max by (a,L) (max_over_time(a:b{M}[5m]))"),
        ("sum(order) by (a, L) or bytes", "sum(order{M}) by (a,L) or bytes{M}"),
        ("a and on (job) (b == bool Inf)", "a{M} and on (job) (b{M} == bool Inf)"),
        ("a * ignoring(x) group_left b", "a{M} * ignoring(x) group_left b{M}"),
        ("timestamp(info offset 5m)[1h:15s]", "timestamp(info{M} offset 5m)[1h:15s]"),
        ("sum without (a) (nancy)", "sum without (a) (nancy{M})"),
    ],
)
def test_each_selector_gets_the_matchers_and_nothing_else_does(query, expected):
    assert narrowed(query, "M", ["L"]) == expected


@given(st.lists(st.text('ab|()\\."é=~', min_size=1), min_size=1, unique=True))
def test_parts_of_a_split_query_match_each_name_once(names):
    query = f'up{{a!~"x|y",{one_of("node", names)}}}'
    parts = list(split_until(query, lambda _: False))
    patterns = [json.loads(part.removeprefix('up{a!~"x|y",node=~')[:-1]) for part in parts]
    assert [[name for name in names if re.fullmatch(each, name)] for each in patterns] == [
        [name] for name in names
    ]


@given(st.floats(1.7e9, 2e9), st.floats(0, 30 * 86_400), st.integers(2, 600))
def test_grid_covers_its_span_with_multiples_of_its_step(end, seconds, most_points):
    grid = Grid.over(end - seconds, end, most_points)
    assert grid.start % grid.step == 0
    assert grid.start <= end - seconds
    assert end - 1 < grid.times[-1] < end + grid.step
    assert 2 <= grid.points <= most_points + 1


@pytest.mark.parametrize("days", [0.1, 1, 7, 30])
def test_grid_of_a_long_span_ends_within_seconds_of_it(days):
    ends = range(1_800_000_000, 1_801_000_000, 997)
    late = [Grid.over(end - days * 86_400, end, 600).times[-1] - end for end in ends]
    assert max(late) < 60
