import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rules.harness import check, program
from tests.rules.strategies import ORDERS, arrays, broadcasts_to, shapes


def factors(shape):
    """Small whole numbers, whose products and sums are exact in any dtype that they are promoted to."""
    return arrays("f", shape, "whole") | arrays("b", shape) | arrays(np.int8, shape) | arrays(np.uint8, shape)


@pytest.mark.parametrize(
    ("source", "left", "right"),
    [
        ("a @ b", "ik", "kj"),
        ("a @ b", "ik", "k"),
        ("a @ b", "k", "kj"),
        ("a @ b, np.vdot(a, b), np.dot(a, b), np.inner(a, b)", "k", "k"),
        ("np.matmul(a, b)", "*ik", "*kj"),
        ("a @ b", "*ik", "k"),
        ("a @ b", "k", "*kj"),
        ("a @ b", "ik", "ij"),
        ("np.vecdot(a, b)", "*k", "*k"),
        ("np.dot(a, b), a.dot(b)", "*ik", "*kj"),
        ("np.dot(a, b)", "ik", "k"),
        ("np.dot(a, b)", "ik", "j"),
        ("np.inner(a, b)", "*k", "jk"),
        ("np.tensordot(a, b, 1)", "ijk", "kj"),
        ("np.kron(a, b)", "ik", "kj"),
        ("np.vecdot(a, b, axis=0)", "ki", "ki"),
        ("np.einsum('...ik,...kj', a, b)", "*ik", "*kj"),
        ("np.einsum(a, [0, 1], b, [1, ...], [..., 0])", "ik", "kj"),
        ("np.einsum('ik,kj,kj->ji', a, b, b, optimize=True)", "ik", "kj"),
    ],
)
@given(st.data(), shapes(3, 3), shapes(0, 2))
def test_products(source, left, right, data, sizes, batch):
    def factor(labels):
        stack = data.draw(broadcasts_to(tuple(min(n, 3) for n in batch))) if "*" in labels else ()
        return data.draw(factors(stack + tuple(sizes["ijk".index(label)] for label in labels.strip("*"))))

    check(program(source), factor(left), factor(right), slack=2)


@pytest.mark.parametrize("count", [1, 2, 3])
@given(st.data(), shapes(3, 3), st.booleans(), ORDERS)
def test_einsum(count, data, sizes, explicit, order):
    terms = [data.draw(st.text("ijk", max_size=3)) for _ in range(count)]
    used = sorted(set("".join(terms)))
    wanted = "".join(data.draw(st.permutations(used))[: data.draw(st.integers(0, len(used)))])
    sizes = dict(zip("ijk", (min(size, 5) for size in sizes)))
    args = []
    for term in terms:
        own = {label: data.draw(st.sampled_from([size] * 4 + [1])) for label, size in sizes.items()}
        args.append(data.draw(factors(tuple(own[label] for label in term))))
    subscripts = ",".join(terms) + f"->{wanted}" * explicit
    check(program(f"np.einsum({subscripts!r}, *a, order={order!r})"), args, slack=2)


@pytest.mark.parametrize("subscripts", ["ij,k->z", "i,i", "ij->ii", "i.j,ij", "ij,ij->...k", "ij", "ii,ij"])
def test_einsum_with_bad_subscripts(subscripts):
    check(program(f"np.einsum({subscripts!r}, a, a)"), np.ones((2, 3)))


@pytest.mark.parametrize("options", ["dtype='f4'", "dtype='f4', casting='same_kind'", "out=np.empty(2)"])
def test_einsum_options(options):
    check(program(f"np.einsum('ij,ij->i', a, a, {options})"), np.arange(6.0).reshape(2, 3))


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("mode", ["valid", "same", "full"])
@given(factors(shapes(1, 1, 1)), factors(shapes(1, 1, 1)))
def test_convolution(name, mode, a, b):
    check(program(f"np.{name}(a, b, {mode!r})"), a, b, slack=2)


@given(arrays("iu", (3, 5)), arrays("iu", (5, 2)))
def test_integer_products_wrap(a, b):
    check(program("a @ b.astype(a.dtype)"), a, b)


@pytest.mark.parametrize(
    "source", ["a @= b\na", "np.matmul(a, b, out=a)", "np.dot(a, b, out=np.empty((3, 3)))"]
)
def test_out(source):
    check(program(source), np.arange(9.0).reshape(3, 3), np.arange(9.0).reshape(3, 3).T)


@pytest.mark.parametrize("source", ["a @= b[0]\na", "a @ 2", "a[0, 0] @ a[0, 0]", "a[0] @= b[0]\na"])
def test_operands_of_the_wrong_rank(source):
    check(program(source), np.ones((3, 3)), np.ones((3, 3)))


@given(arrays(shape=shapes(2), values="whole"), st.integers(-2, 2))
def test_trace(a, offset):
    check(program(f"np.trace(a, {offset})"), a)
