import pytest

from collectors.probe.groups import format_ranks, ranks_on_node


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}, [4, 5, 6, 7]),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, [4, 5]),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, None),
        ({"SLURM_PROCID": "5", "SLURM_GTIDS": "1,3,5,7"}, [1, 3, 5, 7]),
        ({"SLURM_PROCID": "0", "SLURM_GTIDS": "0,5"}, None),
        ({"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "0"}, None),
        ({}, None),
    ],
)
def test_ranks_on_the_node_of_rank_five_are_known_only_where_told(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    found = ranks_on_node(5)
    assert (found and list(found)) == expected


def test_ranks_are_formatted_as_ranges_and_cut_short():
    assert format_ranks([16, *range(8), 18, 19]) == "0-7,16,18-19"
    assert format_ranks(range(0, 4096, 8)).endswith(",...")
