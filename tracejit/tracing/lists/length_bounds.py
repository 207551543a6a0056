"""Bounds on a count that loops and branches only add constants to."""

from tracejit import ops
from tracejit.analysis.affine import Affine, multiples, offset, slack
from tracejit.analysis.ranges import Interval
from tracejit.hlo import Instruction
from tracejit.hlo.index import Index
from tracejit.ops.primitives.loops import ENDLESS, for_, has_exit, is_loop, max_trips


def bounds(count: Instruction) -> Interval:
    """They hold unless the call fails."""
    form = _Counts().of(count)
    return (0, ENDLESS) if multiples(form) else (form.low, min(form.high, ENDLESS))


class _Counts(Affine):
    """Sees through loops too. The tracer's run at least once."""

    def leaf(self, node: Instruction) -> Index:
        if node.op is not ops.get_tuple_element or not is_loop(loop := node.operands[0]):
            return super().leaf(node)
        body = loop.attrs["body"]
        last = self.of(body.results[node.attrs["index"]])
        for slot, phi in enumerate(body.parameters[1:], 1):
            if multiples(last) == {phi: 1} == multiples(each := self.of(body.results[slot])):
                earlier, growth = int(min(max_trips(loop), ENDLESS)) - 1, offset(each)
                least = growth.low * earlier if _runs_to_end(loop) else 0
                return self.of(loop.operands[slot]) + offset(last) + slack(node, least, growth.high * earlier)
        return super().leaf(node)


def _runs_to_end(loop: Instruction) -> bool:
    """Whether its count is fixed, and only a failure, which it adds to a carried flag, can stop it sooner."""
    stop, *following = loop.attrs["body"].results
    is_failure = any(flag.op is ops.or_ and stop in flag.operands for flag in following)
    return loop.op is for_ and loop.operands[0].op is ops.constant and (is_failure or not has_exit(loop))
