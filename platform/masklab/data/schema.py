"""What the columns of a table mean, and what the user may say about them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from masklab.config import Document
from masklab.metrics import RANKING_METRIC, Task

if TYPE_CHECKING:
    import pyarrow as pa

DEFAULT_SPLIT = "default"
ROW_ID = "masklab_row"  # a row's position in its source; the one column that shards add
PART = "masklab_part"  # with --test-file, the split column: it says which file a row is from

Origin = Literal["whole", "partial", "synthetic"]
DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The command line's table options."""

    target: str | None = None
    task: Task | None = None
    time: str | None = None
    group: str | None = None
    weight: str | None = None
    id: str | None = None
    log_target: bool = False
    member: str | None = None
    decimal: DecimalMark | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    split: str | None = None
    split_column: str | None = None
    test_file: str | None = None
    folds: int | None = None
    gap: str | None = None
    dates: DateOrder | None = None
    latest_year: int | None = None
    encoding: str | None = None
    separator: str | None = None
    no_header: bool = False

    def flags(self) -> list[str]:
        """The flags that were given."""
        return [f"--{name.replace('_', '-')}" for name, value in vars(self).items() if value]

    def words(self) -> list[str]:
        """Those flags with their values."""
        words = []
        for flag, value in zip(self.flags(), filter(None, vars(self).values()), strict=True):
            for each in value if isinstance(value, tuple | list) else [value]:
                words += [flag] if each is True else [flag, str(each)]
        return words


class Roles(Document):
    """Columns that are kept beside the features but never shown to a model."""

    id: str | None = None
    time: str | None = None
    group: str | None = None
    weight: str | None = None
    split_column: str | None = None


class ParseRecipe(Document):
    """How text became values, so that later rows can be read the same way."""

    missing: tuple[str, ...] = ()  # beyond the usual spellings of a gap
    not_missing: tuple[str, ...] = ()  # usual spellings that are real levels here
    decimal: DecimalMark = "."
    dates: tuple[str, ...] = ()  # numeric columns that hold days since 1970
    date_order: DateOrder | None = None
    latest_year: int | None = None
    calendar: dict[str, tuple[str, str]] = {}  # features made from a date: its column, and a unit


class Schema(Document):
    """Numeric columns are floats and categorical ones text. A gap is a null."""

    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    target: str
    task: Task
    classes: tuple[str, ...] = ()
    log_target: bool = False
    roles: Roles = Roles()
    parsing: ParseRecipe = ParseRecipe()

    @property
    def features(self) -> tuple[str, ...]:
        return self.numeric + self.categorical

    @property
    def metric(self) -> str:
        return RANKING_METRIC[self.task]


@dataclass(frozen=True, kw_only=True)
class TypedTable:
    """A table in memory whose columns have the types that its schema says."""

    rows: "pa.Table"
    schema: Schema
    origin: Origin = "whole"
    notes: tuple[str, ...] = ()  # what was decided on the user's behalf
    time_is_date: bool = False


def labelled(name: str, origin: Origin) -> str:
    """A dataset's name as it is shown anywhere."""
    return name if origin == "whole" else f"{name} ({origin})"
