"""Carries out a plan on one GPU."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from ctypes import c_uint, c_void_p
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np

from tracejit.codegen.cuda import actions as act
from tracejit.codegen.cuda.actions import Action
from tracejit.codegen.cuda.cublas_products import Factor
from tracejit.codegen.cuda.plan import Plan
from tracejit.device_arrays import host_array
from tracejit.errors import DeviceError
from tracejit.ops.primitives.loops import ENDLESS, repeat
from tracejit.passes.memory.buffer_assignment import BufferSlice
from tracejit.runtime.cuda import libraries as cu
from tracejit.runtime.cuda.device import Device
from tracejit.runtime.cuda.libraries import made
from tracejit.runtime.cuda.queues import Queue
from tracejit.runtime.cuda.reports import Reports

MIN_GRAPH_LAUNCHES = 3
# A counted loop's graph holds about this many launches, and is used if it can be launched a few times.
LOOP_GRAPH_LAUNCHES, MIN_LOOP_GRAPHS = 96, 4
# After a multiple of this many trips, arrays that take turns in twos or threes are back where they were.
_EXCHANGE_PERIOD = 6
MAX_GRAPHS = 64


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

    def __init__(self, planned: Plan, queue: Queue, functions: Mapping[str, int]) -> None:
        self._plan, self._device, self._api = planned, queue.device, queue.api
        self.cells = np.zeros(planned.cell_count, np.uint64)
        self._numbers = [
            (
                each.slot,
                np.ndarray((), planned.numbers[each.slot].dtype, self.cells, self.cells.itemsize * cell),
            )
            for each, cell in planned.cells.items()
            if each.slot is not None and each.slot in planned.numbers
        ]
        if planned.needs_host:
            self._reports = Reports(planned, queue)
            for allocation in self._reports.addresses.keys() & planned.cells.keys():
                self.cells[planned.cells[allocation]] = self._reports.addresses[allocation]
        self.returned = {
            slot: self._reports.view(place.allocation, place.shape.dtype)
            for slot, place in planned.returned.items()
        }
        self._stream = c_void_p()
        self._launches = {launch: self._packed(launch, functions) for launch in planned.launches}
        self._graphs: dict[Hashable, _Graph | _NoGraph] = {}
        self._is_recording = False
        self._queue: Queue
        self._arguments: Sequence[Any]

    def _packed(self, launch: act.KernelCall, functions: Mapping[str, int]) -> Callable[[], None]:
        first = self.cells.ctypes.data
        parameters = (c_void_p * len(launch.cells))(*(first + 8 * cell for cell in launch.cells))
        sizes = map(c_uint, (launch.grid, 1, 1, launch.block, 1, 1, 0))
        function = c_void_p(functions[launch.name])
        return partial(self._api.cuLaunchKernel, function, *sizes, self._stream, parameters, None)

    def run(self, queue: Queue, arguments: Sequence[Any]) -> None:
        """The cells of the arrays must have been filled in."""
        self._queue, self._arguments, self._stream.value = queue, arguments, queue.stream
        for slot, number in self._numbers:
            number[()] = arguments[slot]
        try:
            self._do(self._plan.actions)
        finally:
            del self._queue, self._arguments

    def finish(self, queue: Queue, is_fetching: bool) -> None:
        """Waits, if the host is to learn anything."""
        if self._plan.ends_in_wait:
            self._reports.wait(queue)
        elif is_fetching:
            queue.wait()

    def _do(self, actions: Sequence[Action]) -> None:
        for action in actions:
            if type(action) is act.KernelCall:
                self._launches[action]()
            else:
                _METHODS[type(action)](self, action)

    # Memory

    def _address(self, place: BufferSlice) -> int:
        return self.cells.item(self._plan.cells[place.allocation]) + place.offset

    def _read(self, *places: BufferSlice) -> list[Any]:
        arrays = [host_array(place.shape.dims, place.strides, place.shape.dtype) for place in places]
        for array, place in zip(arrays, places):
            if place.allocation.slot in self._plan.numbers:
                array[...] = self._scalar(place)
            else:
                self._queue.download(array, self._address(place))
        self._wait()
        return arrays

    def _scalar(self, place: BufferSlice) -> Any:
        """A constant, an argument or a report."""
        slot, literal = place.allocation.slot, place.allocation.literal
        if slot is not None:
            return self._arguments[slot]
        return self._reports.view(place.allocation, place.shape.dtype) if literal is None else literal

    def _wait(self, _: act.Wait | None = None) -> int:
        return self._reports.wait(self._queue)

    def _copy(self, target: int, source: int, nbytes: int) -> None:
        self._api.cuMemcpyDtoDAsync(target, source, nbytes, self._stream)

    # Libraries

    def _host_call(self, action: act.HostCall) -> None:
        operands, places = self._read(*action.step.operands), action.step.results
        for operand in operands:
            operand.flags.writeable = False
        results = [host_array(place.shape.dims, place.strides, place.shape.dtype) for place in places]
        action.run(*operands, *results)
        for result, place in zip(results, places):
            self._queue.upload(self._address(place), result, is_ours=True)

    def _product(self, product: act.CublasCall, alpha: float = 1.0, beta: float = 0.0) -> None:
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

    def _folded_product(self, action: act.FoldedProduct) -> None:
        result, addend = action.product.places[2], action.epilogue.addend
        factors = [self._value(factor) for factor in action.epilogue[:2] if isinstance(factor, Factor)]
        limits = np.finfo(result.shape.dtype)
        if not all(float(limits.tiny) <= abs(factor) <= float(limits.max) for factor in factors):
            return self._do(action.separate)
        if addend is not None and addend != result:
            self._copy(self._address(result), self._address(addend), result.shape.nbytes)
        return self._product(action.product, *factors)

    def _value(self, factor: Factor) -> float:
        return factor.value if factor.argument is None else float(self._arguments[factor.argument])

    # Control flow

    def _branch(self, action: act.HostBranch) -> None:
        self._do(action.then if self._scalar(action.flag) else action.otherwise)

    def _loop(self, loop: act.HostLoop) -> None:
        homes = {cell: self.cells.item(cell) for cell, _ in loop.exchanges}
        trips = max(int(self._scalar(loop.count)), 0) * (ENDLESS if loop.step.instruction.op is repeat else 1)
        periods = LOOP_GRAPH_LAUNCHES / max(act.launches(loop.body), 1) / _EXCHANGE_PERIOD
        chunk = _EXCHANGE_PERIOD * math.ceil(periods)
        if loop.can_stop:
            self._until_stopped(loop, trips, chunk if act.are_only_kernels(loop.body) else 0)
        else:
            self._counted(loop, trips, chunk)
        self._bring_home(loop, homes)

    def _counted(self, loop: act.HostLoop, trips: int, chunk: int) -> None:
        if chunk and trips >= MIN_LOOP_GRAPHS * chunk:
            graphs, trips = divmod(trips, chunk)
            for _ in range(graphs):
                self._as_graph((loop, chunk), partial(self._trips, loop, chunk))
                if self._plan.sites and self._reports.code:
                    self._wait()  # which raises
        self._trips(loop, trips)

    def _until_stopped(self, loop: act.HostLoop, trips: int, chunk: int) -> None:
        """Queues ever more trips between waits, up to `chunk`. Those that come after the last do nothing."""
        done = 0
        while done < trips:
            before, count = self.cells.copy(), min(trips - done, max(done, 2), chunk or 1)
            if count > 1:
                self._as_graph((loop, count), partial(self._trips, loop, count))
            else:
                self._trips(loop, 1)
            if last := self._wait():
                self.cells[:] = before
                for _ in range(last - done):
                    self._exchange(loop)
                return
            done += count

    def _trips(self, loop: act.HostLoop, count: int) -> None:
        for _ in range(count):
            self._do(loop.body)
            self._exchange(loop)

    def _exchange(self, loop: act.HostLoop) -> None:
        for target, address in [(target, self.cells.item(source)) for target, source in loop.exchanges]:
            self.cells[target] = address

    def _bring_home(self, loop: act.HostLoop, homes: dict[int, int]) -> None:
        """After a loop, what was exchanged goes back to the memory that later steps expect it in."""
        cells = ((self._plan.cells[place.allocation], place.shape.nbytes) for place in loop.step.results)
        moves = {homes[cell]: (self.cells.item(cell), nbytes) for cell, nbytes in cells if cell in homes}
        moves = {home: move for home, move in moves.items() if move[0] != home}
        while moves:
            occupied = {here for here, _ in moves.values()}
            if free := next((home for home in moves if home not in occupied), None):
                self._copy(free, *moves.pop(free))
            else:
                home, spare = (
                    next(iter(moves)),
                    self.cells.item(self._plan.cells[self._plan.special.workspace]),
                )
                self._copy(spare, *moves[home])
                moves[home] = spare, moves[home][1]
        for cell, home in homes.items():
            self.cells[cell] = home

    # Graphs

    def _run(self, run: act.Stretch) -> None:
        if run.launches < MIN_GRAPH_LAUNCHES:
            self._do(run.actions)
        else:
            self._as_graph(run, partial(self._do, run.actions))

    def _as_graph(self, name: Hashable, work: Callable[[], None]) -> None:
        """A graph is recorded when the same work comes again at the same addresses, as is likely."""
        if self._is_recording or self._queue.is_captured:
            return work()
        key = name, self.cells.tobytes()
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


_METHODS: dict[type, Callable[[Runner, Any], object]] = {
    act.Stretch: Runner._run,
    act.CublasCall: Runner._product,
    act.FoldedProduct: Runner._folded_product,
    act.HostCall: Runner._host_call,
    act.Wait: Runner._wait,
    act.HostBranch: Runner._branch,
    act.HostLoop: Runner._loop,
}
