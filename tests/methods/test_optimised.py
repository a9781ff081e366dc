"""Every method trains as it did with XLA's optimisations on, which the other tests turn off."""

import json

import pins
import pytest

from reverie.core.registry import METHODS

pytestmark = pytest.mark.xdist_group("optimised")
# SOAP's eigenvectors magnify rounding: other vector instructions moved a number by up to 7e-4.
TOLERANCE = {"rel": 5e-3, "abs": 1e-5}


@pytest.fixture(scope="module")
def trained():
    return pins.optimised_rows(METHODS)


@pytest.mark.parametrize("method", METHODS)
def test_its_preset_gives_the_pinned_metrics(method, trained):
    pinned = json.loads(pins.FILE.read_text())["optimised"][method]
    for row, wanted in zip(trained[method], pinned, strict=True):
        assert row["stage"] == wanted.pop("stage")
        if "td_error" in wanted:  # A value may be a small difference of returns of that size.
            margin = TOLERANCE["rel"] * max(wanted["td_error"], abs(wanted["value"]))
            assert row["value"] == pytest.approx(wanted.pop("value"), abs=margin)
        assert {key: row.get(key) for key in wanted} == pytest.approx(wanted, **TOLERANCE)
