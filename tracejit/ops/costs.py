"""What an instruction costs, where its operands have a say."""

from tracejit.hlo import Instruction
from tracejit.ops.libm_functions import libm
from tracejit.ops.primitives.elementwise import power
from tracejit.ops.primitives.movement import broadcast

_MAX_FACTORS = 64
MULTIPLIED_OUT_COST = 10


def factor_count(exponent: float) -> int | None:
    """How many copies of x, its root or their reciprocals make this power, if that is the quicker way."""
    count = abs(exponent if exponent % 1 == 0 else 2 * exponent)
    return int(count) if count % 1 == 0 and count <= _MAX_FACTORS else None


def cost_of(node: Instruction) -> int:
    """Rough vector instructions per element."""
    if node.dtype.kind == "f" and (
        node.op is power or (node.op is libm and node.attrs["c_function"] == "pow")
    ):
        exponent = node.operands[1].operands[0] if node.operands[1].op is broadcast else node.operands[1]
        is_fixed = exponent.op.opcode == "constant" and not exponent.dims
        if is_fixed and factor_count(float(exponent.attrs["literal"])) is not None:
            return MULTIPLIED_OUT_COST
    return node.op.cost
