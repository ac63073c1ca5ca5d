"""A run's checkpoints: one file each, with its checksum in its name. The last two are kept."""

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from masklab.errors import StoreError, StoreOutage
from masklab.storage import FORMAT, Location
from masklab.training.world import World

CHECKPOINT_SECONDS = 60.0
MOST_SHARE_OF_TIME = 0.05  # unless the user has said how often, a large model is saved less often
ENDING = ".safetensors"
_HEADER = "header"


@dataclass(frozen=True)
class Snapshot:
    tensors: dict[str, Tensor]
    facts: dict[str, Any]  # anything that JSON holds
    steps: int
    hurried: bool = False  # whether a deadline has changed the result

    @classmethod
    def of(
        cls,
        groups: Mapping[str, Mapping[str, Tensor]],
        facts: dict[str, Any],
        *,
        steps: int,
        hurried: bool = False,
    ) -> Self:
        tensors = {f"{name}/{key}": t for name, group in groups.items() for key, t in group.items()}
        return cls(tensors, facts, steps, hurried)

    def group(self, name: str) -> dict[str, Tensor]:
        parts = ((key.partition("/"), tensor) for key, tensor in self.tensors.items())
        return {key: tensor for (group, _, key), tensor in parts if group == name}


def as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def as_bytes(tensor: Tensor) -> bytes:
    return tensor.numpy().tobytes()


class Checkpoints:
    """Every worker must make the same calls. The first alone writes."""

    def __init__(
        self,
        folder: Location,
        world: World,
        *,
        inputs: str,
        seconds: float | None,
        takes_hurried: bool,
    ) -> None:
        """`inputs` names the preprocessed rows: weights that learnt on others are of no use."""
        self._folder, self._world, self._inputs = folder, world, inputs
        self._takes_hurried, self.has_fixed_interval = takes_hurried, seconds is not None
        self.seconds = CHECKPOINT_SECONDS if seconds is None else seconds
        self._started = time.monotonic()
        self._due = self._started + self.seconds
        self._last: Location | None = None  # that was read or written whole
        self.resumed_step: int | None = None
        self.seconds_before = 0.0  # of earlier attempts, up to the checkpoint
        self.faults: list[str] = []

    def latest(self) -> Snapshot | None:
        found = self._find() if self._world.rank == 0 else None
        self._last = self._world.gather(self._last)[0]
        if self._last is None:
            return None
        header, tensors = found or _read(self._last)
        self.resumed_step, self.seconds_before = header["steps"], header["seconds"]
        return Snapshot(tensors, header["facts"], header["steps"], header["hurried"])

    def is_due(self) -> bool:
        return self._world.mean(float(self._world.rank == 0 and time.monotonic() > self._due)) > 0

    def save(self, snapshot: Snapshot) -> None:
        """A store that is full or away costs this checkpoint, and training goes on."""
        if self._world.rank:
            return
        started = time.monotonic()
        header = {key: value for key, value in vars(snapshot).items() if key != "tensors"} | {
            "format": FORMAT,
            "inputs": self._inputs,
            "seconds": self.seconds_before + started - self._started,
        }
        # Copies, as safetensors refuses a weight that two layers share.
        tensors = {key: t.to("cpu", copy=True).contiguous() for key, t in snapshot.tensors.items()}
        content = safetensors.torch.save(
            tensors | {_HEADER: as_tensor(json.dumps(header).encode())}
        )
        folder = self._folder.with_patience(0)
        file = folder / f"{snapshot.steps:012}.{_checksum(content)}{ENDING}"
        try:
            file.write_bytes(content)
            for other in set(folder.files(ENDING)) - {file, self._last}:
                other.remove()
            self._last = file
        except StoreError as error:
            self.faults = [*self.faults[:2], f"A checkpoint was left out. {error}"]
        taken = 0.0 if self.has_fixed_interval else time.monotonic() - started
        self._due = time.monotonic() + max(self.seconds, taken / MOST_SHARE_OF_TIME)

    def _find(self) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        for file in reversed(self._folder.files(ENDING)):
            try:
                header, tensors = _read(file)
            except StoreOutage:
                raise
            except StoreError as error:
                self.faults.append(str(error))
                continue
            file.check_format(header["format"])
            if header["inputs"] == self._inputs and (self._takes_hurried or not header["hurried"]):
                self._last = file
                return header, tensors
        return None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _read(file: Location) -> tuple[dict[str, Any], dict[str, Tensor]]:
    content = file.read_bytes()
    if not file.name.endswith(f".{_checksum(content)}{ENDING}"):
        raise StoreError(f"{file} is damaged, so the run went on from before it.")
    tensors = safetensors.torch.load(content)
    return json.loads(as_bytes(tensors.pop(_HEADER))), tensors
