"""Ranks are lined up by step, wherever each of them cuts its windows."""

from itertools import pairwise

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from telemetry.models.windows import aligned


def windows(*ranks):
    """Each rank is a list of (steps before, last step). Step n takes n seconds."""
    rows = [
        {"rank": 6 - 2 * rank, "step": last, "steps": last - before, "end": 100 * rank + last}
        | {"compute": sum(range(before + 1, last + 1)), "workers": 4, "sent_bytes": np.nan}
        for rank, stretches in enumerate(ranks)
        for before, last in stretches
    ]
    return pd.DataFrame(rows)


def cut_at(*edges):
    return list(pairwise(edges))


def stretches(table):
    assert (table["step"] == table["step"][:, :1]).all()
    return list(zip(table["step"][:, 0] - table["steps"][:, 0], table["step"][:, 0], strict=True))


def test_windows_are_merged_up_to_the_next_edge_that_all_ranks_share():
    table = aligned(windows(cut_at(0, 1, 50, 51, 100, 101), cut_at(0, 1, 70, 100, 101)))
    assert stretches(table) == [(0, 1), (1, 100), (100, 101)]
    assert table["compute"].tolist() == [[1, 1], [5049, 5049], [101, 101]]
    assert table["end"][1].tolist() == [200, 100]
    assert (table["rank"][1].tolist(), table["workers"][1].tolist()) == ([4, 6], [4, 4])
    assert np.isnan(table["sent_bytes"]).all()


def test_ranks_with_the_same_windows_come_in_the_order_of_their_numbers():
    table = aligned(windows(*[cut_at(0, 1, 5)] * 3))
    assert table["rank"].tolist() == [[2, 4, 6]] * 2
    assert table["end"].tolist() == [[201, 101, 1], [205, 105, 5]]


def test_step_that_one_rank_lost_costs_only_that_step():
    table = aligned(windows(cut_at(0, 1, 2, 3, 4), [(0, 1), (2, 3), (3, 4)]))
    assert stretches(table) == [(0, 1), (2, 3), (3, 4)]


def test_window_that_one_rank_has_only_in_part_is_left_out():
    table = aligned(windows(cut_at(0, 100, 200), [(50, 100), (100, 200)]))
    assert stretches(table) == [(100, 200)]


def test_ranks_with_nothing_in_common_give_an_empty_table():
    assert aligned(windows([(0, 5)], [(0, 7)]))["step"].shape == (0, 2)


RANK = st.tuples(st.sets(st.integers(0, 14), min_size=2), st.sets(st.integers(1, 14), max_size=2))


@given(st.lists(RANK, min_size=1, max_size=4), st.booleans())
def test_exactly_the_stretches_that_every_rank_recorded_in_full_are_kept(drawn, shuffles):
    ranks = [
        [each for n, each in enumerate(cut_at(*sorted(edges))) if n not in lost]
        for edges, lost in drawn
    ]
    shared = set.intersection(*({edge for each in own for edge in each} for own in ranks))
    recorded = set.intersection(*({n for a, b in own for n in range(a, b)} for own in ranks))
    expected = [(a, b) for a, b in cut_at(*sorted(shared)) if recorded.issuperset(range(a, b))]
    table = aligned(windows(*ranks).sample(frac=1, random_state=0) if shuffles else windows(*ranks))
    assert stretches(table) == expected
    seconds = [[sum(range(a + 1, b + 1))] * len(ranks) for a, b in expected]
    assert table["compute"].tolist() == seconds
