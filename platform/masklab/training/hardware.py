"""What a device can do, and how much of it one run may take."""

import ctypes
import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import torch
from torch import nn

from masklab.config import Precision as Precision
from masklab.training.world import World

MIB = 2**20
# Of activations, for each block and CPU thread. Smaller pieces of a batch pay for more Python and
# more sums of gradients, and larger ones for memory that the allocator does not keep.
PIECE_BYTES = 32 * MIB
MOST_ROWS = 16_384  # in a piece: the indices of a GPU's attention kernels overflow with many more
LEAST_BF16_WEIGHTS = 2_000_000  # in linear layers; a smaller net keeps to the float32 kernels
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_CGROUPS = [
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    (
        "/sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
    ),
]


def uses_bf16(precision: Precision, device: torch.device, trained: nn.Module) -> bool:
    """`auto` never has bfloat16 emulated, which is several times slower than float32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    features = torch.cpu.get_capabilities()
    is_native = any(features.get(name) for name in ("amx_bf16", "avx512_bf16"))
    n_weights = sum(m.weight.numel() for m in trained.modules() if isinstance(m, nn.Linear))
    return device.type == "cpu" and is_native and n_weights >= LEAST_BF16_WEIGHTS


def spare_bytes(world: World) -> int:
    """Free memory on the device, in proportion to this run's share of it."""
    if world.device.type == "cuda":
        free, total = torch.cuda.mem_get_info(world.device)
        taken = torch.cuda.memory_allocated(world.device)
        cached = torch.cuda.memory_reserved(world.device) - taken
        return max(0, min(free + cached, int(total * world.gpu_share) - taken))
    n_cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    available = min(psutil.virtual_memory().available, _left_in_container())
    return int(available * min(1, torch.get_num_threads() / (n_cpus or 1)))


def _left_in_container() -> float:
    for folder, limit, used, files in _CGROUPS:
        with suppress(OSError, ValueError, KeyError):  # no such group, or a limit of "max"
            most, taken = (int(Path(folder, name).read_text()) for name in (limit, used))
            figures = dict(map(str.split, Path(folder, "memory.stat").read_text().splitlines()))
            return max(0, most - taken + int(figures[files]))  # cached files give way
    return float("inf")


@cache
def keep_freed_memory() -> None:
    """Else glibc returns activations to the kernel, and every step faults them in again."""
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    if not mallopt(_M_MMAP_THRESHOLD, 256 * MIB):  # more than older versions allow
        mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
    mallopt(_M_TRIM_THRESHOLD, 1024 * MIB)
    mallopt(_M_TOP_PAD, 64 * MIB)  # a thread's own heaps, as a Tune trial has, heed only this
