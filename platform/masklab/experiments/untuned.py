"""Settings for one run without a search, sized to the hardware."""

from functools import cache
from typing import Any

from masklab.experiments.spaces import load_space
from masklab.experiments.yaml_files import read_yaml, shipped
from masklab.methods import METHODS
from masklab.methods.base import Method

# A sweep's first trial on a CPU is cut short by these. Here patience stops a net.
_HURRIED = ("max_steps", "epochs", "decay")


def untuned(method: type[Method[Any]], *, on_gpu: bool) -> dict[str, Any]:
    """What differs from the method's defaults, which are for a GPU."""
    if on_gpu or not method.distributed or method.name not in METHODS:
        return {}
    if small := _small().get(method.name):
        return dict(small)
    space = load_space(method, dataset="", on_gpu=False)
    return {key: x for key, x in (space.fixed | space.start).items() if key not in _HURRIED}


@cache
def _small() -> dict[str, dict[str, Any]]:
    return dict(read_yaml(shipped("untuned/cpu"), kind="search space", flag="the installation"))
