"""No diagnosis changes unnoticed. After a change that is meant, run `make snapshots`."""

import pytest

from tests.snapshots import diagnoses
from tests.testbed import kept


def with_tolerance(value):
    if isinstance(value, dict):
        return {key: with_tolerance(each) for key, each in value.items()}
    if isinstance(value, list):
        return [with_tolerance(each) for each in value]
    return pytest.approx(value, rel=1e-5, abs=1e-9) if isinstance(value, float) else value


@pytest.mark.parametrize("depth", diagnoses.DEPTHS)
@pytest.mark.parametrize("name", kept.names())
def test_diagnosis_is_as_last_accepted(name, depth):
    assert diagnoses.current(name)[depth] == with_tolerance(diagnoses.accepted(name)[depth])
