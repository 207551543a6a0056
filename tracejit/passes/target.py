"""What the passes and the code generators know of where a program will run.

Sizes decide how sums are cut up, and so how they round. They are typical figures, never the machine's own.
"""

from typing import NamedTuple

# Blocks of rows come in multiples of this many, which fill the lanes of any vector.
ROW_UNIT = 16


class Target(NamedTuple):
    """A processor, and what its programs can count on. The disk cache's key holds every field."""

    processor: str = "generic"  # as LLVM names it
    features: str = ""  # such as "+avx2,+fma"
    first_cache_bytes: int = 32 << 10
    second_cache_bytes: int = 512 << 10
    last_cache_bytes: int = 4 << 20
    max_row_bytes: int = 48 << 10  # of a row fusion's temporaries, which are on the stack
    parallel_cost: int = 30_000  # the fewest instructions for which waking another thread pays
    has_blas: bool = True
    can_call_python: bool = True
    can_undo_writes: bool = True  # those to arguments, when a later check fails
    generates_products: bool = True  # whether a matrix product can have a tiled kernel of our own
    blocks_loops: bool = True  # whether a loop gains by running on one cached block after another

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or self.has("neon")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16


def usable(cache_bytes: int) -> int:
    """How much of a cache one block may fill. The rest is left for what streams past it."""
    return cache_bytes * 3 // 4


# Any CPU. No pass looks at the processor or its features, so all get the same optimised module.
CPU = Target()
# Fusion reads just these two sizes. They have not been tuned on a GPU.
CUDA = Target(
    "cuda",
    second_cache_bytes=512 << 10,
    max_row_bytes=48 << 10,
    can_undo_writes=False,
    generates_products=False,
    blocks_loops=False,
)
