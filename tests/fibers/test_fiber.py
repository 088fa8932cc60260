import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat.fibers import Fiber, Payload, Tensor
from daskheat.fibers.fiber import build_root, read_root

vectors = st.dictionaries(st.integers(0, 8), st.integers(1, 9))


def fiber_of(entries):
    return Fiber(entries, entries.values())


@given(vectors, vectors, vectors)
def test_joins_agree_with_dicts(a, b, c):
    x, y, z = map(fiber_of, (a, b, c))
    assert (list(x), len(x), bool(x)) == (sorted(a.items()), len(a), bool(a))
    assert (x == y) == (a == b)
    assert list(x & y) == [(k, (a[k], b[k])) for k in sorted(a.keys() & b)]
    assert list(x & y & z) == [(k, ((a[k], b[k]), c[k])) for k in sorted(a.keys() & b & c.keys())]
    assert list(x | y) == [
        (k, ("A" * (k in a) + "B" * (k in b), a.get(k, 0), b.get(k, 0))) for k in sorted(a | b)
    ]
    for _, (z_ref, (p, q)) in z << (x & y):
        z_ref += p * q
    assert dict(z) == c | {k: c.get(k, 0) + a[k] * b[k] for k in a.keys() & b}


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_nested_loops_multiply_matrices(seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.integers(-2, 3, shape) * (rng.random(shape) < 0.5) for shape in [(4, 5), (3, 5)])
    a_m, b_n = Tensor.from_array(a, ["M", "K"]).root(), Tensor.from_array(b, ["N", "K"]).root()
    z = Tensor(["M", "N"])
    z_m = z.root()
    for _, (z_n, a_k) in z_m << a_m:
        for _, (z_ref, b_k) in z_n << b_n:
            for _, (x, y) in a_k & b_k:
                z_ref += x * y
    expected = Tensor.from_array(a @ b.T, ["M", "N"])
    assert z.with_root(z_m) == expected
    assert z_m == expected.root()
    assert z.items() == []


def test_a_reference_stores_nothing_until_it_is_written():
    z_m = build_root(["M", "N"], [], 7)
    rows = [z_n for _, (z_n, _) in z_m << Fiber([1, 2], [1, 1])]
    first, second = (ref for _, (ref, _) in rows[1] << Fiber([3, 4], [1, 1]))
    assert (len(z_m), read_root(z_m), rows[0].rank_ids) == (0, ([1, 1], []), ["N"])
    first += 1
    second <<= 0
    assert read_root(z_m) == ([1, 1], [((2, 3), 8), ((2, 4), 0)])


def test_the_missing_side_of_a_union():
    a = build_root(["M", "K"], [((0, 1), 2)], -1)
    b = build_root(["M", "K"], [((3, 4), 5)], -1)
    (_, (mask, a_k, b_k)), _ = a | b
    assert (mask, len(b_k), b_k.rank_ids) == ("A", 0, ["K"])
    assert list(a_k | b_k) == [(1, ("A", 2, -1))]
    assert list((a_k & b_k) | a_k) == [(1, ("B", (-1, -1), 2))]


def test_assigning_a_fiber_copies_it():
    z_m, a_m = build_root(["M", "K"], [], 0), Fiber([2], [Fiber([1], [5])])
    for _, (z_k, a_k) in z_m << a_m:
        z_k <<= a_k
        assert z_m == a_m
        for _, (ref, _) in z_k << a_k:
            ref *= 2
    assert (read_root(z_m)[1], read_root(a_m)[1]) == ([((2, 1), 10)], [((2, 1), 5)])
    with pytest.raises(ValueError, match="does not fit"):
        z_m <<= Fiber([1], [1])


def test_flattened_ranks_and_default_ids():
    fiber = Fiber([(1, 2), (0, 5)], [Fiber([3], [1.5]), Fiber([], [])])
    assert read_root(fiber) == ([2, 1], [(((1, 2), 3), 1.5)])
    assert fiber.rank_ids == Tensor.from_fiber(fiber).rank_ids == [["R2", "R1"], "R0"]
    assert repr(fiber) == "Fiber([(1, 2)], [Fiber([3], [1.5])])"
    assert read_root(build_root([["M", "N"], "K"], [], 0)) == ([2, 1], [])


def test_unsigned_values_are_not_rounded():
    t = Tensor.from_array(np.array([1, 2**64 - 1], np.uint64), ["M"])
    assert t.with_root(t.root()).items() == [((0,), 1), ((1,), 2**64 - 1)]


def test_equality_counts_nan_and_not_defaults():
    assert Fiber([0, 1], [np.nan, 0]) == Fiber([0], [np.nan]) != Fiber([0], [1])


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "eq", "lt", "ge", "xor"]
)
def test_a_payload_computes_like_its_number(name):
    op = getattr(operator, name)
    for a, b in [
        (Payload(7), 2),
        (7, Payload(2)),
        (Payload(7), Payload(2)),
        (np.int64(7), Payload(2)),
    ]:
        assert op(a, b) == op(7, 2)


def test_a_scalars_root_is_a_reference():
    scalar = Tensor([])
    root = alias = scalar.root()
    root += 2.5
    assert (float(alias), f"{alias:.2f}", scalar.with_root(alias).items()) == (
        2.5,
        "2.50",
        [((), 2.5)],
    )
    assert read_root(3) == ([], [((), 3)])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Fiber([1, 1], [2, 3]), ValueError, "1 is repeated"),
        (lambda: Fiber([1.5], [2]), TypeError, "integer.*1.5"),
        (lambda: Fiber([True], [2]), TypeError, "integer"),
        (lambda: Fiber([1], []), ValueError, "1 coords and 0 payloads"),
        (lambda: Fiber([1], ["x"]), TypeError, "number"),
        (lambda: Fiber([1, (1, 2)], [1, 1]), ValueError, "parts"),
        (lambda: Fiber([0, 1], [1, Fiber()]), ValueError, "depth"),
        (
            lambda: Fiber([0, 1], [Fiber([0], [1]), Fiber([0], [Fiber([0], [1])])]),
            ValueError,
            "depth",
        ),
        (lambda: Fiber([0], [1]) & Fiber([(0, 1)], [1]), ValueError, "parts"),
        (lambda: [1, 2], TypeError, "must be a Fiber"),
    ],
)
def test_bad_fibers(make, error, message):
    with pytest.raises(error, match=message):
        read_root(make())
