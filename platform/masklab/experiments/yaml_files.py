"""Finding and reading the YAML files of search spaces and studies."""

from pathlib import Path
from typing import Any

import yaml

import masklab
from masklab.errors import ConfigError, first_line

MAX_FILE_BYTES = 1_000_000


def shipped(name: str) -> Path:
    package = Path(masklab.__file__).parent
    in_wheel = package / "_search_spaces"
    return (
        in_wheel if in_wheel.is_dir() else package.parents[1] / "search_spaces"
    ) / f"{name}.yaml"


class _StrictLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:  # PyYAML would keep the last in silence
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} appears twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


def read_yaml(path: Path, *, kind: str, flag: str) -> Any:
    if not path.is_file():
        raise ConfigError(f"There is no {kind} file {path}. Check {flag}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over 1 MB, too large for a {kind}. Check {flag}.")
    try:
        return yaml.load(path.read_bytes(), _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(
            f"{path}{line} is not valid YAML: {error.problem}. Correct it."
        ) from error
    except (yaml.YAMLError, OSError, ValueError, RecursionError) as error:
        raise ConfigError(
            f"Cannot read {path} as YAML: {first_line(error)}. Correct it."
        ) from error
