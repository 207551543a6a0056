"""Which instructions a scope counts as its own."""

from tracejit import ops
from tracejit.hlo import Scope


def test_a_scope_has_what_is_built_in_its_block():
    before = ops.literal(0.0)
    with Scope() as outer:
        first = ops.add(before, before)
        with Scope() as inner:
            second = ops.add(first, first)
    nodes = before, first, second, ops.add(second, second)
    assert list(map(outer.contains, nodes)) == [False, True, True, False]
    assert list(map(inner.contains, nodes)) == [False, False, True, False]


def test_a_scope_with_no_block_stays_open():
    scope = Scope()
    first, closed = ops.literal(1.0), scope.so_far()
    second = ops.add(first, first)
    assert scope.contains(first) and scope.contains(second)
    assert closed.contains(first) and not closed.contains(second)
