"""Keeping a process within the CPUs that it was granted."""

import os
from contextlib import suppress

import pyarrow as pa
import threadpoolctl

# Read by libraries that load later, and by each new thread of those that have.
_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def limit_threads(threads: int) -> None:
    """Ray sets only OMP_NUM_THREADS, and not even that on a node where it is set already."""
    os.environ.update(dict.fromkeys(_VARIABLES, str(threads)))
    pa.set_cpu_count(threads)
    threadpoolctl.threadpool_limits(threads)


def limit_threads_with_torch(threads: int) -> None:
    limit_threads(threads)
    import torch

    torch.set_num_threads(threads)
    with suppress(RuntimeError):  # it can be set only once
        torch.set_num_interop_threads(1)
