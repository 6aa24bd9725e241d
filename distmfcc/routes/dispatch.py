"""Takes a stretch of a task's files along the GPU's route, and what is left along the CPU's."""

import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from distmfcc.audio.batch import runs_within
from distmfcc.basics.importing import without_collections
from distmfcc.basics.stages import Marker
from distmfcc.engines.base import Capacity, Engine
from distmfcc.engines.factory import starting_gpu
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.errors import DistmfccError, WorkerBroken
from distmfcc.planning.resources import Pools
from distmfcc.planning.tasks import costs
from distmfcc.routes.cpu import CpuRoute
from distmfcc.routes.encoders import new_encoder
from distmfcc.routes.setting import Setting
from distmfcc.routes.shard import Shard
from distmfcc.routes.shrinking import Shrinker
from distmfcc.sources.clips import Positions

if TYPE_CHECKING:
    from distmfcc.routes.gpu import GpuRoute

_LOT_BYTES = 8 << 20  # of cost: a fraction of a second of MP3, and about one of Opus
_WORTH_DIVIDING = 2 << 20


def load_gpu_route() -> "type[GpuRoute]":
    """It loads Numba."""
    with starting_gpu(), without_collections():
        from distmfcc.routes.gpu import GpuRoute
    return GpuRoute


class _Gpu(NamedTuple):
    engine: GpuEngine
    route: "GpuRoute"
    shrinker: Shrinker


class Routes:
    """Nothing here raises for a stretch: errors go to its shard, which stops the others."""

    def __init__(self, setting: Setting, engine: Engine, pools: Pools, decoded_bytes: int) -> None:
        self._setting, self._pools = setting, pools
        decoding = Capacity(decoded_bytes)
        encoder = new_encoder(engine, setting.recipe, setting.dtype)
        cpu = self._cpu = CpuRoute(replace(setting, capacity=decoding), encoder)
        self._gpu: _Gpu | None = None
        self._fault: str | None = None
        self.mark: Marker = nullcontext
        if isinstance(engine, GpuEngine):
            with starting_gpu():
                route = load_gpu_route()(setting, engine, encoder)

            def follow_capacity() -> None:
                decoding.size = min(decoded_bytes, setting.capacity.size)
                cpu.decoders.close_idle()
                route.let_go_of_buffers()

            self._gpu = _Gpu(engine, route, Shrinker(engine, follow_capacity))
            self.mark = engine.device.mark

    def check_can_work(self) -> None:
        if self._fault:
            raise WorkerBroken(
                f"This process can no longer use its GPU: {self._fault}. Run the same job again, "
                "in a new process, to go on from here."
            )
        self._setting.check_not_stopping()

    def take(self, shard: Shard, positions: Positions, tries_gpu: bool = True) -> None:
        def work() -> None:
            left = positions
            if tries_gpu and (gpu := self._gpu):
                left = gpu.shrinker.attempt(shard, partial(gpu.route.run, shard, positions))
            shard.fetch_the_rest(left)
            if len(left):
                self._take_on_cpu(shard, left)
            shard.let_go(positions)

        self._guard(shard, work)

    def close(self) -> None:
        """The buffers go now, since the traceback of a run that failed may be kept for long."""
        self._cpu.decoders.close()
        if self._gpu:
            self._gpu.route.let_go_of_buffers()
            self._gpu.engine.let_go_of_buffers()

    def _take_on_cpu(self, shard: Shard, positions: Positions) -> None:
        def decode(lot: Positions, is_shared: bool = False) -> None:
            work = partial(self._cpu.run, shard, lot, is_shared)
            self._guard(shard, partial(gpu.shrinker.attempt, shard, work) if gpu else work)

        gpu, sizes = self._gpu, costs(shard.files.with_only(shard.files.bounds[positions]))
        if self._pools.decoders is self._pools.readers or sizes.sum() < _WORTH_DIVIDING:
            decode(positions, is_shared=True)
        else:
            lots = [positions[run] for run, _ in runs_within((sizes, _LOT_BYTES))]
            self._pools.decoders.map(decode, lots, 1)

    def _guard(self, shard: Shard, work: Callable[[], None]) -> None:
        try:
            self.check_can_work()
            shard.check()
            work()
        except Exception as error:
            gpu, is_surprise = self._gpu, not isinstance(error, DistmfccError)
            if is_surprise and gpu and (fault := gpu.engine.device.lasting_fault(error)):
                self._fault = fault
            traceback.clear_frames(error.__traceback__)  # they hold parts of the buffers
            shard.errors.append(error)
