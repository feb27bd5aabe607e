import numpy as np
import pytest

from traceprism.support.stretches import covered, overlap


@pytest.mark.parametrize("seed", range(20))
def test_union_and_overlap_equal_a_mask_of_every_nanosecond(seed):
    random = np.random.default_rng(seed)
    begins = random.integers(5, 90, 6)
    given, mask = np.c_[begins, begins + random.integers(1, 15, 6)], np.zeros(120, bool)
    for begin, end in given:
        mask[begin:end] = True
    stretches = covered(given)
    assert stretches.ravel().tolist() == (np.flatnonzero(np.diff(mask)) + 1).tolist()
    begin, end = np.sort(random.integers(0, 120, (2, 30)), axis=0)
    assert overlap(stretches, begin, end).tolist() == [mask[a:b].sum() for a, b in zip(begin, end, strict=True)]
