"""This process's place among the workers, and what its hardware can do."""

import ctypes
import platform
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, distributed

# The parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4


@dataclass(frozen=True)
class WorkerGroup:
    """The workers of a data-parallel job. Without a process group, this one alone."""

    rank: int
    size: int
    device: torch.device

    @classmethod
    def current(cls) -> Self:
        device = torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
        if distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size(), device)
        return cls(0, 1, device)

    def share(self, rows: Tensor) -> Tensor:
        """This worker's part. The parts may be uneven; none is padded, so each row counts once."""
        return rows.tensor_split(self.size)[self.rank]

    def sum(self, values: Tensor) -> Tensor:
        """Add up every worker's `values`. All the workers must call this together."""
        if self.size == 1:
            return values
        total = values.clone()
        distributed.all_reduce(total)
        return total

    def any(self, condition: bool) -> bool:
        """Whether `condition` holds on some worker. All the workers must call this together."""
        return bool(self.sum(torch.tensor(int(condition), device=self.device)))

    def broadcast_buffers(self, module: torch.nn.Module) -> None:
        """Take the first worker's batch-norm statistics, so that all evaluate one model."""
        if self.size > 1:
            for buffer in module.buffers():
                distributed.broadcast(buffer, 0)

    def wants_bfloat16(self, precision: str, convolutional: bool, batch: int) -> bool:
        """Whether to train in bfloat16. Under `auto`, that is where the hardware makes it faster."""
        if precision != "auto":
            return precision == "bfloat16"
        if self.device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        native = torch.cpu._is_avx512_bf16_supported()
        # In a small batch, casting a wide layer's weights costs more than the faster product saves.
        return native and (convolutional or batch // self.size >= 128)


def keep_freed_memory(keep: bool = True) -> None:
    """Have glibc reuse large blocks while a process trains, or go back to returning them.

    By default it returns each to the kernel, and every step then faults its activations and gradients in anew.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    if keep:
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    else:
        # Any setting stops glibc from raising its thresholds by itself. These are where it would end.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.malloc_trim(0)
