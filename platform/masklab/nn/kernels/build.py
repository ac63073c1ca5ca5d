"""Compiling the kernels for this processor, once for each machine."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from masklab.errors import first_line

SOURCES = Path(__file__).parent
FLAGS = ["-O2", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC"]
# In order of preference. Apple's compiler has no OpenMP, and some for Arm have no -march=native.
OPTIONS = [["-march=native", "-fopenmp"], ["-fopenmp"], ["-march=native"], []]


@dataclass(frozen=True)
class Build:
    library: ctypes.CDLL | None
    threaded: bool = False
    fault: str = ""  # why there is no library


def is_switched_off() -> bool:
    return os.environ.get("MASKLAB_KERNELS") == "off"


@cache
def built() -> Build:
    if is_switched_off():
        return Build(None, fault="MASKLAB_KERNELS is off")
    return build(shlex.split(os.environ.get("CC") or "cc"))


def build(compiler: list[str]) -> Build:
    for options in OPTIONS:
        try:
            return Build(_load([*compiler, *FLAGS, *options]), threaded="-fopenmp" in options)
        except subprocess.CalledProcessError as error:
            fault = f"{compiler[0]} failed: {first_line(RuntimeError(error.stderr))}"
        except FileNotFoundError:
            fault = f"there is no C compiler named {compiler[0]}"
        except OSError as error:
            fault = first_line(error)
    return Build(None, fault=fault)


def _load(command: list[str]) -> ctypes.CDLL:
    # The macros name the compiler and the processor, as nodes of two kinds may share a home.
    macros = _run([*command, "-dM", "-E", "-x", "c", os.devnull])
    sources = sorted(SOURCES.glob("*.[ch]"))
    identity = "".join([*command, macros, *(file.read_text() for file in sources)])
    name = f"kernels-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.so"
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    kept = Path(home) / "masklab" / name
    try:
        return ctypes.CDLL(str(kept))
    except OSError:
        pass
    try:
        kept.parent.mkdir(parents=True, exist_ok=True)
        workshop = tempfile.TemporaryDirectory(dir=kept.parent)
    except OSError:  # a home that cannot be written: each process compiles for itself
        workshop = tempfile.TemporaryDirectory()
        kept = Path(workshop.name) / name
    with workshop as folder:
        made = Path(folder) / "new.so"
        _run([*command, *(str(file) for file in sources if file.suffix == ".c"), "-o", str(made)])
        made.replace(kept)  # whole or not at all, as other trials may be loading it
        return ctypes.CDLL(str(kept))


def _run(command: list[str]) -> str:
    return subprocess.run(
        command, check=True, capture_output=True, text=True, errors="replace"
    ).stdout
