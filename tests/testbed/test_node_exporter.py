"""Verdicts on real jobs as node_exporter alone saw them. `make testbed-unwrapped` renews them."""

import pytest

from telemetry.analysis import diagnose
from telemetry.stores.archives.store import Archives
from tests.testbed import kept

LINK_CAP = 70e6 / 8  # Of the scenario link-ddp, in bytes a second.


@pytest.fixture
def load(tmp_path):
    return lambda name: Archives(kept.unpack(name, tmp_path, kept.NODE_EXPORTER_ARCHIVES)).load(
        "job"
    )


def test_capped_link_is_inconclusive_but_suspected_and_its_rate_is_asked_for(load):
    found = diagnose(load("link-ddp"))
    assert (found.verdict, found.cause) == ("inconclusive", None)
    assert "a wait for the network" in " ".join(found.evidence)
    assert "--link-rate" in " ".join(found.missing)


def test_capped_link_is_found_once_its_rate_is_given(load):
    found = diagnose(load("link-ddp").with_link_rate(LINK_CAP))
    assert (found.verdict, found.cause, found.confidence) == ("network", "bandwidth", "low")


def test_slow_rank_is_inconclusive_and_not_blamed_on_the_network(load):
    found = diagnose(load("rotating-slow-rank"))
    assert (found.verdict, found.cause) == ("inconclusive", None)
    assert "a wait for the network" not in " ".join(found.evidence)
