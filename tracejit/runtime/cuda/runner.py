"""Carries out a plan on one GPU."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from ctypes import c_uint, c_void_p
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np

from tracejit.codegen.cuda import plan
from tracejit.codegen.cuda.cublas_products import Factor
from tracejit.codegen.cuda.plan import Action
from tracejit.device_arrays import host_array
from tracejit.errors import DeviceError
from tracejit.ops.primitives.loops import ENDLESS, repeat
from tracejit.passes.memory.buffer_assignment import BufferSlice, Thunk
from tracejit.runtime.cuda import libraries as cu
from tracejit.runtime.cuda.device import Device
from tracejit.runtime.cuda.libraries import made
from tracejit.runtime.cuda.queues import Queue

MIN_GRAPH_LAUNCHES = 8
# A counted loop's graph holds about this many launches, and is used if it can be launched a few times.
LOOP_GRAPH_LAUNCHES, MIN_LOOP_GRAPHS = 96, 4
# After a multiple of this many trips, arrays that take turns in twos or threes are back where they were.
_EXCHANGE_PERIOD = 6
MAX_GRAPHS = 64


class Failed(Exception):
    """A check has failed. The argument is its `Instruction.sites`."""


class _Graph:
    """Launches, recorded with their addresses."""

    def __init__(self, device: Device, graph: int, cells_after: bytes) -> None:
        self.handle = made(device.api.cuGraphInstantiateWithFlags, graph, 0)
        self.cells_after = np.frombuffer(cells_after, np.uint64)
        device.release_after(self, partial(device.api.cuGraphExecDestroy, self.handle))


class _NoGraph(Enum):
    SEEN_ONCE = auto()
    UNRECORDABLE = auto()


class Runner:
    """Serves one call at a time. The launches' parameters point into `cells`, so they are packed once."""

    def __init__(self, planned: plan.Plan, device: Device, functions: Mapping[str, int]) -> None:
        self._plan, self._device, self._api = planned, device, device.api
        self.cells = np.zeros(len(planned.cells), np.uint64)
        self._stream = c_void_p()
        self._launches = {launch: self._packed(launch, functions) for launch in planned.launches}
        self._graphs: dict[Hashable, _Graph | _NoGraph] = {}
        self._is_recording = False
        self._queue: Queue
        self._factors: dict[int, float] = {}

    def _packed(self, launch: plan.KernelCall, functions: Mapping[str, int]) -> Callable[[], None]:
        first = self.cells.ctypes.data
        parameters = (c_void_p * len(launch.cells))(*(first + 8 * cell for cell in launch.cells))
        sizes = map(c_uint, (launch.grid, 1, 1, launch.block, 1, 1, 0))
        function = c_void_p(functions[launch.name])
        return partial(self._api.cuLaunchKernel, function, *sizes, self._stream, parameters, None)

    def run(self, queue: Queue, arguments: Sequence[Any]) -> None:
        self._queue, self._stream.value = queue, queue.stream
        self._factors = {number: float(arguments[number]) for number in self._plan.factors}
        try:
            self._do(self._plan.actions)
        finally:
            del self._queue

    def _do(self, actions: Sequence[Action]) -> None:
        for action in actions:
            if type(action) is plan.KernelCall:
                self._launches[action]()
            else:
                _METHODS[type(action)](self, action)

    # Memory

    def _address(self, place: BufferSlice) -> int:
        return self.cells.item(self._plan.cells[place.allocation]) + place.offset

    def _read(self, *places: BufferSlice) -> list[Any]:
        arrays = [host_array(place.shape.dims, place.strides, place.shape.dtype) for place in places]
        for array, place in zip(arrays, places):
            self._queue.download(array, self._address(place))
        self._queue.wait()
        return arrays

    def _is_set(self, flag: BufferSlice) -> bool:
        return bool(self._read(flag)[0])

    def _clear(self, action: plan.Clear) -> None:
        self._api.cuMemsetD8Async(self._address(action.scalar), 0, action.scalar.shape.nbytes, self._stream)

    def _copy(self, target: int, source: int, nbytes: int) -> None:
        self._api.cuMemcpyDtoDAsync(target, source, nbytes, self._stream)

    # Libraries

    def _host_call(self, action: plan.HostCall) -> None:
        operands, places = self._read(*action.step.operands), action.step.results
        for operand in operands:
            operand.flags.writeable = False
        results = [host_array(place.shape.dims, place.strides, place.shape.dtype) for place in places]
        action.run(*operands, *results)
        for result, place in zip(results, places):
            self._queue.upload(self._address(place), result, is_ours=True)

    def _product(self, product: plan.CublasCall, alpha: float = 1.0, beta: float = 0.0) -> None:
        """cuBLAS keeps matrices by columns, so it is asked for the transposed product, B' A'."""
        blas, dtype = cu.cublas(), product.places[2].shape.dtype
        (a, b, c), (left, right) = map(self._address, product.places), product.layouts
        batch, rows, columns, depth = product.sizes
        factors, workspace = np.array([alpha, beta], dtype), self._plan.blas_workspace
        with self._device.blas_lock:
            blas.cublasSetStream(handle := self._device.blas(), self._stream)
            # Setting the stream has made it forget the workspace.
            blas.cublasSetWorkspace(handle, self.cells.item(self._plan.cells[workspace]), workspace.nbytes)
            getattr(blas, cu.GEMMS[dtype.char])(
                *(handle, right.is_transposed, left.is_transposed, columns, rows, depth),
                *(factors.ctypes.data, b, right.leading, right.batch_step, a, left.leading, left.batch_step),
                *(factors.ctypes.data + dtype.itemsize, c, columns, rows * columns, batch),
            )

    def _folded_product(self, action: plan.FoldedProduct) -> None:
        result, addend = action.product.places[2], action.epilogue.addend
        factors = [self._value(factor) for factor in action.epilogue[:2] if isinstance(factor, Factor)]
        limits = np.finfo(result.shape.dtype)
        if not all(float(limits.tiny) <= abs(factor) <= float(limits.max) for factor in factors):
            return self._do(action.separate)
        if addend is not None and addend != result:
            self._copy(self._address(result), self._address(addend), result.shape.nbytes)
        return self._product(action.product, *factors)

    def _value(self, factor: Factor) -> float:
        return factor.value if factor.argument is None else self._factors[factor.argument]

    # Control flow

    def _check(self, action: plan.Check) -> None:
        if self._is_set(action.flag):
            raise Failed(action.sites)

    def _branch(self, action: plan.HostBranch) -> None:
        self._do(action.then if self._is_set(action.flag) else action.otherwise)

    def _loop(self, loop: plan.HostLoop) -> None:
        homes = {cell: self.cells.item(cell) for cell, _ in loop.exchanges}
        trips = self._count(loop.step) if loop.trips is None else loop.trips
        if stop := loop.step.stop:
            for _ in range(trips):
                self._trips(loop, 1)
                if self._is_set(stop):
                    break
        else:
            periods = LOOP_GRAPH_LAUNCHES / max(plan.launches(loop.body), 1) / _EXCHANGE_PERIOD
            chunk = _EXCHANGE_PERIOD * math.ceil(periods)
            if chunk and trips >= MIN_LOOP_GRAPHS * chunk:
                graphs, trips = divmod(trips, chunk)
                for _ in range(graphs):
                    self._as_graph(loop, partial(self._trips, loop, chunk))
            self._trips(loop, trips)
        self._bring_home(loop, homes)

    def _count(self, loop: Thunk) -> int:
        (control,) = self._read(loop.operands[0])
        return max(int(control), 0) * (ENDLESS if loop.instruction.op is repeat else 1)

    def _trips(self, loop: plan.HostLoop, count: int) -> None:
        targets, sources = ([pair[side] for pair in loop.exchanges] for side in (0, 1))
        for _ in range(count):
            self._do(loop.body)
            if targets:
                self.cells[targets] = self.cells[sources]

    def _bring_home(self, loop: plan.HostLoop, homes: dict[int, int]) -> None:
        """After a loop, what was exchanged goes back to the memory that later steps expect it in."""
        cells = ((self._plan.cells[place.allocation], place.shape.nbytes) for place in loop.step.results)
        moves = {homes[cell]: (self.cells.item(cell), nbytes) for cell, nbytes in cells if cell in homes}
        moves = {home: move for home, move in moves.items() if move[0] != home}
        while moves:
            occupied = {here for here, _ in moves.values()}
            if free := next((home for home in moves if home not in occupied), None):
                self._copy(free, *moves.pop(free))
            else:
                home, spare = next(iter(moves)), self.cells.item(self._plan.cells[self._plan.workspace])
                self._copy(spare, *moves[home])
                moves[home] = spare, moves[home][1]
        for cell, home in homes.items():
            self.cells[cell] = home

    # Graphs

    def _run(self, run: plan.Stretch) -> None:
        if run.launches < MIN_GRAPH_LAUNCHES:
            self._do(run.actions)
        else:
            self._as_graph(run, partial(self._do, run.actions))

    def _as_graph(self, name: Hashable, work: Callable[[], None]) -> None:
        """A graph is recorded when the same work comes again at the same addresses, as is likely."""
        if self._is_recording or self._queue.is_captured:
            return work()
        key = name, self.cells.tobytes(), *self._factors.values()
        if key not in self._graphs:
            if len(self._graphs) == MAX_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[key] = _NoGraph.SEEN_ONCE
            # What is inside is not worth a graph of its own, since this will have one.
            return self._recording(work)
        graph = self._graphs.pop(key)
        graph = self._graphs[key] = self._record(work) if graph is _NoGraph.SEEN_ONCE else graph
        if isinstance(graph, _NoGraph):
            return self._recording(work)
        self._api.cuGraphLaunch(graph.handle, self._stream)
        self.cells[:] = graph.cells_after
        return None

    def _recording(self, work: Callable[[], None]) -> None:
        self._is_recording = True
        try:
            work()
        finally:
            self._is_recording = False

    def _record(self, work: Callable[[], None]) -> _Graph | _NoGraph:
        """Another thread can ruin a capture. Nothing has run then, and a lasting fault will show again."""
        cells_before = self.cells.copy()
        try:
            return self._capture(work)
        except DeviceError:
            self.cells[:] = cells_before
            return _NoGraph.UNRECORDABLE

    def _capture(self, work: Callable[[], None]) -> _Graph:
        """On a stream of its own, since the default stream cannot be captured and others may be in use."""
        api, graph = self._api, c_void_p()
        self._stream.value = made(api.cuStreamCreate, cu.CU_STREAM_NON_BLOCKING)
        try:
            api.cuStreamBeginCapture(self._stream, cu.CU_STREAM_CAPTURE_MODE_RELAXED)
            try:
                self._recording(work)
            finally:
                graph.value = made(lambda out: api.cuStreamEndCapture(self._stream, out))
            return _Graph(self._device, graph.value, self.cells.tobytes())
        finally:
            stream, self._stream.value = self._stream.value, self._queue.stream
            if graph.value:
                api.cuGraphDestroy(graph)
            api.cuStreamDestroy(stream)


_METHODS: dict[type, Callable[[Runner, Any], None]] = {
    plan.Stretch: Runner._run,
    plan.CublasCall: Runner._product,
    plan.FoldedProduct: Runner._folded_product,
    plan.Clear: Runner._clear,
    plan.HostCall: Runner._host_call,
    plan.Check: Runner._check,
    plan.HostBranch: Runner._branch,
    plan.HostLoop: Runner._loop,
}
