from itertools import combinations_with_replacement, pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat.fibers.loads import even_loads


def loads(weights, cuts):
    return [sum(weights[a:b]) for a, b in pairwise([0, *cuts, len(weights)])]


@settings(max_examples=200)
@given(st.lists(st.integers(0, 30), max_size=8), st.integers(1, 5))
def test_no_other_cuts_make_the_heaviest_part_lighter(weights, parts):
    cuts = even_loads(np.array(weights, np.int64), parts)
    assert len(cuts) == parts - 1
    assert all(a <= b for a, b in pairwise([0, *cuts, len(weights)]))
    assert len({0, *cuts, len(weights)}) == min(parts, len(weights)) + 1
    every = combinations_with_replacement(range(len(weights) + 1), parts - 1)
    assert max(loads(weights, cuts)) == min(max(loads(weights, other)) for other in every)


@given(st.integers(0, 60), st.integers(1, 9))
def test_equal_weights_are_balanced(count, parts):
    sizes = loads([1] * count, even_loads(np.ones(count, np.int64), parts))
    assert max(sizes) - min(sizes) <= 1


def test_one_heavy_item_leaves_the_rest_even():
    weights = [100, *[1] * 9]
    assert loads(weights, even_loads(np.array(weights), 4)) == [100, 3, 3, 3]
