"""Device selection and collective operations for data-parallel training under torchrun."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import distributed, nn

from livecls.errors import SettingsError
from livecls.inference.torch_engine import get_usable_device

# The other ranks block at a barrier while one rank decodes the entire dataset.
_COLLECTIVE_TIMEOUT = timedelta(hours=24)
_MAX_WORKER_COUNT = 16


@dataclass(frozen=True)
class DistributedContext:
    """The device and rank of this process. Collectives are no-ops if `world_size` is 1."""

    device: torch.device = torch.device("cpu")  # noqa: RUF009 (torch.device is immutable)
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, which writes checkpoints and prints progress."""
        return self.rank == 0

    @property
    def worker_count(self) -> int:
        """The number of DataLoader workers, which synthesize batches in parallel with training."""
        # Without fork, each worker would receive a copy of the corpus. Fork can crash on macOS.
        if sys.platform != "linux":
            return 0
        free_cores = self.core_count // 2 if self.device.type == "cpu" else self.core_count - 1
        return min(free_cores, _MAX_WORKER_COUNT)

    @property
    def core_count(self) -> int:
        """The number of usable CPU cores divided by the number of processes on this node."""
        cpu_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        return max(1, cpu_count // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))

    @contextmanager
    def run_local_main_first(self) -> Iterator[None]:
        """Run the block on local rank 0 first, so that the other ranks reuse its cache."""
        is_local_main = os.environ.get("LOCAL_RANK", "0") == "0"
        if self.world_size > 1 and not is_local_main:
            distributed.barrier()
        yield
        if self.world_size > 1 and is_local_main:
            distributed.barrier()

    def wrap_module(self, module: nn.Module) -> nn.Module:
        """Wrap `module` in DistributedDataParallel if `world_size` is greater than 1."""
        if self.world_size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def broadcast_object(self, value: Any) -> Any:
        """Return rank 0's `value` on every rank."""
        object_list = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(object_list)
        return object_list[0]

    def gather_lists[T](self, items: list[T]) -> list[T]:
        """Return the concatenation of every rank's `items`, in rank order, on every rank."""
        lists = [items] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(lists, items)
        return [item for rank_items in lists for item in rank_items]

    def all_reduce_max(self, values: Sequence[float]) -> list[float]:
        """Return the element-wise maximum over ranks, so that all ranks take the same branch."""
        if self.world_size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()


@contextmanager
def open_distributed_context(compute: str) -> Iterator[DistributedContext]:
    """Select the device for `compute` (auto, cpu, cuda or mps), and join any process group."""
    if compute == "auto":
        compute = "cuda" if torch.cuda.is_available() else "cpu"
    device, world_size = torch.device("cpu"), int(os.environ.get("WORLD_SIZE", 1))
    if world_size == 1:
        yield DistributedContext(get_usable_device(compute))
        return
    if compute != "cpu":
        local_rank, gpu_count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if compute != "cuda" or local_rank >= gpu_count:
            raise SettingsError(
                f"Distributed training with --compute {compute} requires one CUDA GPU per "
                f"process, found {gpu_count}. Lower --nproc-per-node, or use --compute cpu."
            )
        torch.cuda.set_device(device := get_usable_device(f"cuda:{local_rank}"))
    backend = "nccl" if compute == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=_COLLECTIVE_TIMEOUT)
    try:
        yield DistributedContext(device, distributed.get_rank(), world_size)
    finally:
        distributed.destroy_process_group()
