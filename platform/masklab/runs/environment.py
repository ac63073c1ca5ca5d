"""The versions and the hardware that a run's record names."""

import platform
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil
import torch

import masklab
from masklab.training.world import World

_LIBRARIES = ("torch", "numpy", "pyarrow", "ray", "xgboost", "xgboost-cpu", "lightgbm", "catboost")


def environment(world: World) -> dict[str, str]:
    """As this worker finds it."""
    found = _machine() | {"device": world.device.type, "workers": str(world.size)}
    if world.device.type == "cuda":
        found |= {"gpu": torch.cuda.get_device_name(world.device), "cuda": str(torch.version.cuda)}
    return found


@cache
def _machine() -> dict[str, str]:
    found = {"masklab": masklab.__version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        for distribution in metadata.distributions(name=library):
            found[library] = distribution.version
    return found | {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": _processor(),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
    }


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
