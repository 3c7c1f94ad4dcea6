"""A seed gives the traces that it gave in release 0.1.0."""

from pathlib import Path

import numpy as np
import pytest

from tests.engines.rate.seeded import CASES, arrays


@pytest.mark.parametrize("case", CASES)
def test_a_seeded_run_traces_what_it_did(case):
    with np.load(Path(__file__).with_name("seeded-0.1.0.npz")) as pinned:
        for name, values in arrays(CASES[case]()).items():
            if values.dtype.kind == "f":  # Another processor may round the last bit of a power in another way.
                np.testing.assert_allclose(values, pinned[f"{case}: {name}"], rtol=0, atol=1e-12, err_msg=name)
            else:
                np.testing.assert_array_equal(values, pinned[f"{case}: {name}"], err_msg=name)
