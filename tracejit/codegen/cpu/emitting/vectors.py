"""Loads and stores of vectors whose elements are adjacent, evenly spaced or anywhere."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tracejit.codegen.cpu.scheduling import transposed_tiles
from tracejit.codegen.expressions import Buffer, Expr, families, run_from
from tracejit.codegen.llvm import BOOL, I32, Function, Type, Value
from tracejit.codegen.value_emitter import Values, from_storage, storage_type, to_storage
from tracejit.hlo import post_order
from tracejit.hlo.index import Atom, Index
from tracejit.passes.target import Target

# Elements up to this far apart are moved as whole vectors and shuffled.
MAX_SHUFFLED_STEP = 8
# Only AVX-512 can pick freely from two registers.
PERMUTED_BYTES = 64
FAR_STEP_BYTES, PREFETCH_STEPS = 1024, 12
MAX_TABLE_BYTES = 8 * PERMUTED_BYTES


def element_step(access: Expr, counter: Atom) -> int | None:
    """How many elements apart the lanes are, if shuffles can bridge that."""
    nbytes, itemsize = access.stride(counter), access.dtype.itemsize
    if not nbytes or nbytes % itemsize or abs(nbytes) > MAX_SHUFFLED_STEP * itemsize:
        return None
    return nbytes // itemsize


def is_uncached(access: Expr, counter: Atom, target: Target) -> bool:
    """Whether a counter takes an access through more memory than the caches hold."""
    span = access.spacing(counter) * (counter.high - counter.low)
    return span >= target.last_cache_bytes and access.detail.space == "operand"


class SmallTable(NamedTuple):
    """The few elements that a load picks among."""

    start: int  # in bytes, from the part of the address that the lanes share
    place: Index  # each lane's element


def small_table(access: Expr, counter: Atom, lanes: int, target: Target) -> SmallTable | None:
    """None unless a load picks among so few elements that permuting registers beats a gather."""
    terms = {atom: factor for atom, factor in access.index.terms.items() if counter in atom.variables}
    itemsize = access.dtype.itemsize
    # A kernel's scratch holds only some of the rows that its indices range over.
    if target.vector_bytes != PERMUTED_BYTES or access.detail.space != "operand" or itemsize < 4:
        return None
    if lanes * itemsize < PERMUTED_BYTES:
        return None  # LLVM can give wrong lanes when it narrows a permutation
    if any(atom.kind == "variable" or factor % itemsize for atom, factor in terms.items()):
        return None
    place = Index(0, {atom: factor // itemsize for atom, factor in terms.items()})
    fits = (place.high - place.low + 1) * itemsize <= MAX_TABLE_BYTES
    return SmallTable(place.low * itemsize, place - place.low) if fits else None


def interleaved(targets: Sequence[Expr], counter: Atom) -> list[list[Expr]]:
    """The sets of spaced targets that fill each other's gaps, each in the order of memory."""
    groups = []
    for family in families(targets):
        step = element_step(first := family[min(family)], counter) or 0
        if step > 1 and (group := run_from(first, step, family)):
            groups.append(group)
    return groups


def _pick_lanes(sources: Sequence[Value], picks: Sequence[tuple[int, int]]) -> Value:
    """The vector whose lanes are these (source, lane) pairs."""
    lanes, used = len(picks), sorted({source for source, _ in picks})
    result = sources[used[0]]
    places = [lane if source == used[0] else None for source, lane in picks]
    for number in used[1:]:
        mask = [lanes + lane if source == number else old for (source, lane), old in zip(picks, places)]
        result = result.shuffle(mask, sources[number])
        places = [None if old is None else lane for lane, old in enumerate(mask)]
    return result if places == list(range(lanes)) else result.shuffle(places)


class Vectors(Values):
    """Values on a CPU, where one load or store serves all the lanes of a vectorised counter."""

    def __init__(self, function: Function, pointer: Callable[[Buffer], Value], target: Target) -> None:
        super().__init__(function, pointer, target.has_fma)
        self.target = target

    def evaluate(self, exprs: Sequence[Expr]) -> None:
        if self.vector and self.lanes >= transposed_tiles.DEPTH:
            bound = frozenset(self.depths)
            due = [x for x in exprs if x.opcode == "load" and x not in self.known and x.variables <= bound]
            groups = transposed_tiles.neighbours(due, self.vector)
            super().evaluate(post_order(operand for load in groups for operand in load.operands))
            for load, group in groups.items():
                if load is group[0]:
                    self._load_turned(group, load.stride(self.vector) or 0)
        super().evaluate(exprs)

    def _load_turned(self, group: Sequence[Expr], step: int) -> None:
        pointer, run = self.pointer(group[0]), storage_type(group[0].dtype, len(group))
        runs = [pointer.offset(lane * step).load(run) for lane in range(self.lanes)]
        for load, value in zip(group, transposed_tiles.turned(runs)):
            self.known[load] = from_storage(value, load.dtype)

    def prefetch(self, accesses: Sequence[Expr], counter: Atom) -> None:
        """The processor's own prefetcher does not follow steps of a page or so through a large array."""
        for access in accesses:
            step = access.stride(counter) or 0
            is_far = abs(step) >= FAR_STEP_BYTES and is_uncached(access, counter, self.target)
            if is_far and self.vector and element_step(access, self.vector) == 1:
                for line in range(0, self.lanes * access.dtype.itemsize + 1, 64):
                    self.fetch_line(self.pointer(access).offset(PREFETCH_STEPS * step + line))

    def fetch_line(self, pointer: Value) -> None:
        hints = (self.function.constant(I32, hint) for hint in (0, 3, 1))
        self.function.call_void("llvm.prefetch.p0", pointer, *hints)

    def load(self, access: Expr) -> Value:
        lanes, pointer = self.lanes_of(access), self.pointer(access)
        type = storage_type(access.dtype, lanes)
        if lanes == 1 or self.vector is None:
            return pointer.load(type)
        step, itemsize = element_step(access, self.vector), access.dtype.itemsize
        if step is None and (table := small_table(access, self.vector, lanes, self.target)):
            return self._permuted(pointer, table, type)
        if step is None:
            addresses = pointer.offset(self.lane_offsets(access.index))
            return addresses.masked_load(self._all_lanes(), self.function.poison(type))
        # The last piece overlaps the one before, so that nothing outside the array is touched.
        lowest, span = min(step, 0) * (lanes - 1), abs(step) * (lanes - 1) + 1
        starts = [min(start, span - lanes) for start in range(0, span, lanes)]
        pieces = [pointer.offset((lowest + start) * itemsize).load(type) for start in starts]
        places = [lane * step - lowest for lane in range(lanes)]
        return _pick_lanes(pieces, [(place // lanes, place - starts[place // lanes]) for place in places])

    def _permuted(self, pointer: Value, table: SmallTable, type: Type) -> Value:
        """Each permutation picks a register's worth of elements from two registers of the table."""
        function, width = self.function, PERMUTED_BYTES * 8 // type.bits
        register, length = Type("i", type.bits, width), table.place.high + 1
        parts = []
        for first in range(0, length + -length % (2 * width), width):
            at = pointer.offset(table.start + first * type.bits // 8)
            mask = function.vector(BOOL, [first + lane < length for lane in range(width)])
            parts.append(at.masked_load(mask, function.constant(register, 0)))
        name = f"llvm.x86.avx512.vpermi2var.{'q' if type.bits == 64 else 'd'}.512"
        places, found = self.index(table.place).convert(register.with_lanes(type.lanes)), []
        for first in range(0, type.lanes, width):
            place = places.shuffle(range(first, first + width))
            value = function.call(register, name, parts[0], place, parts[1], pure=True)
            for number in range(2, len(parts), 2):
                later = function.call(register, name, parts[number], place, parts[number + 1], pure=True)
                value = (place >= number * width).select(later, value)
            found.append(value)
        return transposed_tiles.concatenated(found, 1)[0].bitcast(type)

    def _all_lanes(self) -> Value:
        return self.function.constant(BOOL.with_lanes(self.lanes), True)

    def store(self, stores: dict[Expr, Value], fresh: Value | None) -> None:
        """Lanes that are not `fresh` keep what they hold."""
        values = {target: to_storage(value).splat(self.lanes_of(target)) for target, value in stores.items()}
        if fresh is not None:
            values = {target: fresh.select(value, self.load(target)) for target, value in values.items()}
        lanes, groups = self.lanes, interleaved(list(values), self.vector) if self.vector else []
        for group in groups:
            pointer, fields = self.pointer(group[0]), [values.pop(target) for target in group]
            for start in range(0, lanes * len(group), lanes):
                picks = [divmod(start + lane, len(group))[::-1] for lane in range(lanes)]
                pointer.offset(start * group[0].dtype.itemsize).store(_pick_lanes(fields, picks))
        for target, value in values.items():
            self._store(target, value)

    def store_where(self, target: Expr, value: Value, guard: Value, fresh: Value | None) -> None:
        """The other lanes' memory is not written, even with what it holds."""
        pointer, lanes = self.pointer(target), self.lanes
        value, mask = to_storage(value).splat(lanes), guard.splat(lanes)
        mask = mask if fresh is None else mask & fresh
        if self.vector is None:
            with self.function.if_(mask):
                pointer.store(value)
        elif target.stride(self.vector) == target.dtype.itemsize:
            pointer.masked_store(mask, value)
        elif self.vector in target.variables:
            pointer.offset(self.lane_offsets(target.index)).masked_store(mask, value)
        else:
            pointer.splat(lanes).masked_store(mask, value)

    def _store(self, target: Expr, value: Value) -> None:
        pointer, lanes = self.pointer(target), value.type.lanes
        step = target.stride(self.vector) if self.vector else 0
        if lanes == 1 or step == target.dtype.itemsize:
            pointer.store(value)
        elif step == -target.dtype.itemsize:
            pointer.offset(step * (lanes - 1)).store(value.shuffle(range(lanes)[::-1]))
        elif step is not None:
            for lane in range(lanes):
                pointer.offset(step * lane).store(value.lane(lane))
        else:
            pointer.offset(self.lane_offsets(target.index)).masked_store(self._all_lanes(), value)
