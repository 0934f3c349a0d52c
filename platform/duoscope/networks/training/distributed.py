"""This process's place among the workers, and what its hardware can do."""

import ctypes
import platform
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, distributed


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
        if self.size > 1:
            distributed.all_reduce(values := values.clone())
        return values

    def follow_first(self, module: torch.nn.Module) -> None:
        """Take the first worker's batch-norm statistics, so that all evaluate one model."""
        for buffer in module.buffers() if self.size > 1 else ():
            distributed.broadcast(buffer, 0)

    def wants_bfloat16(self, precision: str, convolutional: bool, batch: int) -> bool:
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
    if platform.libc_ver()[0] == "glibc":
        libc, trim_threshold, mmap_threshold, mmap_max = ctypes.CDLL(None), -1, -3, -4
        libc.mallopt(mmap_max, 0 if keep else 65536)
        libc.mallopt(trim_threshold, 2**31 - 1 if keep else 2**26)
        if not keep:  # any setting stops glibc from raising its thresholds by itself; these are where it would end
            libc.mallopt(mmap_threshold, 2**25)
            libc.malloc_trim(0)
