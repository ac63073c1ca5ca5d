"""Later rows, read as a model's training rows were."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.data import dates
from masklab.data.cells import (
    DIGITS,
    Notation,
    Reading,
    all_match,
    as_text,
    bare,
    convert,
    gap_tokens,
    is_moment,
    is_text,
    number_pattern,
    plain_numbers,
    spelt,
    without_infinities,
)
from masklab.data.inference import matching
from masklab.data.plan import flat
from masklab.data.schema import ROW_ID, Schema
from masklab.errors import DataError, some, suggest


@dataclass(frozen=True)
class Parser:
    schema: Schema
    words: Mapping[str, Sequence[str]]  # the categories that the model knows, by column

    @cached_property
    def columns(self) -> list[str]:
        """Those that the rows must have. Calendar features are made from their dates."""
        return [name for name in self.schema.features if name not in self.schema.parsing.calendar]

    @cached_property
    def notation(self) -> Notation:
        recipe = self.schema.parsing
        return Notation(
            gaps=gap_tokens(recipe.missing, recipe.not_missing),
            decimal=recipe.decimal,
            date_order=recipe.date_order,
            latest_year=recipe.latest_year,
        )

    def find(self, names: Sequence[str]) -> dict[str, str]:
        """How `names` spell each of its columns, and its id. Case is free, if one name fits."""
        wanted, present = [*self.columns, *filter(None, [self.schema.roles.id])], set(names)
        spare = (
            [name for name in names if name not in {*wanted}] if not present >= {*wanted} else []
        )
        found = {name: [name] if name in present else matching(name, spare) for name in wanted}
        return {name: own[0] for name, own in found.items() if len(own) == 1}

    def check_columns(
        self, names: Collection[str], source: str, *, absent_as_gaps: bool, flag: str
    ) -> list[str]:
        """Refuses rows that lack a column. Else returns warnings. `flag` asks for gaps instead."""
        found = self.find(list(names))
        if not (absent := [name for name in self.columns if name not in found]):
            return []
        if absent_as_gaps and len(absent) < len(self.columns):
            return [f"Absent, and so all gaps: {some(absent)}."]
        spare = [name for name in names if name not in found.values()]
        hint = suggest(absent[0], spare)
        hint = f" {hint}" if hint.startswith("Did") else ""
        fix = f"Add {'them' if absent[1:] else 'it'}, or pass {flag} to score without."
        if len(absent) == len(self.columns):
            fix = "That is every column. Check that these are the right rows, with their header."
        raise DataError(
            f"{source} lacks the column{'s' * (len(absent) > 1)} {some(absent)}.{hint} {fix}"
        )

    def parse(self, raw: pa.Table) -> pa.Table:
        """The features, as a shard has them. An absent column is all gaps."""
        schema, found, columns = self.schema, self.find(raw.column_names), {}
        for name in self.columns:
            kind = pa.large_string() if name in self.words else pa.float64()
            cells = raw[found[name]] if name in found else pa.nulls(len(raw))
            if pa.types.is_nested(cells.type):
                raise DataError(f"Column {name!r} holds lists or records. Give plain values.")
            if cells.null_count == len(cells):
                columns[name] = pa.nulls(len(raw), kind)
                continue
            cells = flat(name, cells)
            cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
            if name in self.words:
                columns[name] = self._categories(name, cells)
            else:
                read = self._days if name in schema.parsing.dates else self._numbers
                columns[name] = without_infinities(read(name, cells))[0]
        for name, (date, unit) in schema.parsing.calendar.items():
            columns[name] = dates.calendar(columns[date], unit)
        return pa.table(columns | {ROW_ID: np.arange(len(raw))})

    def near_misses(self, rows: pa.Table) -> tuple[str, ...]:
        """Warnings for parsed rows. Training keeps MALE and Male apart, so scoring does too."""
        return tuple(
            f"Column {name!r} has {found[0]!r}, which counts as unseen: the model knows "
            f"{found[1]!r}. Respell it if they are the same."
            for name, known in self._vocabularies.items()
            if (found := known.near_miss(rows[name].unique()))
        )

    def _numbers(self, name: str, cells: pa.Array) -> pa.Array:
        if pa.types.is_boolean(cells.type):
            return cells.cast(pa.float64())
        if (numbers := plain_numbers(cells, self.notation)) is None:
            pattern, decimal = number_pattern(self.notation.decimal), self.notation.decimal
            if word := self._misfit(cells, pattern):
                raise DataError(
                    f"Column {name!r} holds {word!r}, and the model learned it as numbers with the "
                    f"decimal mark {decimal!r}. Correct that cell, or leave it empty."
                )
        is_plain = numbers is not None and is_text(cells)
        return convert(name, numbers if is_plain else cells, Reading("number"), self.notation)

    def _days(self, name: str, cells: pa.Array) -> pa.Array:
        if is_moment(cells):
            return dates.days(cells)
        if word := self._misfit(cells, dates.DATE):
            raise DataError(
                f"Column {name!r} holds {word!r}, and the model learned it as dates. "
                "Write it as 2024-01-31, or leave it empty."
            )
        if not self.notation.date_order:  # training had none that could be read in two ways
            text = spelt(cells)
            if len(doubtful := text.filter(pc.match_substring_regex(text, dates.EITHER_ORDER))):
                raise DataError(
                    f"Column {name!r} holds {doubtful[0].as_py()!r}, and the model's training "
                    "dates did not say whether day or month comes first. Write it as 2024-01-31."
                )
        try:
            return convert(name, cells, Reading("date"), self.notation)
        except DataError as error:  # its advice is for `prepare`
            raise DataError(f"{str(error).partition('. ')[0]}. Write it as 2024-01-31.") from error

    def _misfit(self, cells: pa.Array, pattern: str) -> str | None:
        words = as_text(cells.unique(), self.notation.gaps, strip_point=False)
        misfits = words.filter(pc.invert(pc.match_substring_regex(bare(words), pattern)))
        return misfits[0].as_py()[:60] if len(misfits) else None

    def _categories(self, name: str, cells: pa.Array) -> pa.Array:
        known = self._vocabularies[name]
        levels = convert(
            name, cells, Reading("text", strips_point=known.strips_point), self.notation
        )
        return known.respelt(levels.dictionary).take(levels.indices)

    @cached_property
    def _vocabularies(self) -> dict[str, "_Vocabulary"]:
        return {name: _Vocabulary(words) for name, words in self.words.items()}


class _Vocabulary:
    """pandas, Excel and JSON respell cells: 007 as 7, 2 as 2.0, True as TRUE or 1."""

    def __init__(self, words: Sequence[str]) -> None:
        text, self._words = pa.array(words, pa.large_string()), set(words)
        are_numbers = bool(words) and all_match(text, DIGITS)
        self.strips_point = are_numbers and not any(word.endswith(".0") for word in words)
        meanings = [(meaning, word) for word in words if (meaning := _meaning(word)) is not None]
        counts = Counter(meaning for meaning, _ in meanings)
        self._by_meaning = {meaning: word for meaning, word in meanings if counts[meaning] == 1}
        self._text, self._folded = text, _folded(text)

    def near_miss(self, words: pa.Array) -> tuple[str, str] | None:
        """The first unknown word that is a known one but for its case, width or full stop."""
        unknown = words.filter(pc.invert(pc.is_in(words, self._text))).drop_null().sort()
        if not len(unknown):
            return None
        places = pc.index_in(_folded(unknown), self._folded)
        near = unknown.filter(places.is_valid())
        return (
            (near[0].as_py(), self._text.take(places.drop_null())[0].as_py()) if len(near) else None
        )

    def respelt(self, words: pa.Array) -> pa.Array:
        """An unknown word becomes the known one that means the same, if there is just one."""
        if not self._by_meaning:
            return words
        own = [
            word
            if word is None or word in self._words
            else self._by_meaning.get(_meaning(word), word)
            for word in words.to_pylist()
        ]
        return pa.array(own, pa.large_string())


def _folded(words: pa.Array) -> pa.Array:
    return pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(words, "NFKC")), ".")


def _meaning(word: str) -> Any:
    if re.fullmatch(DIGITS, word):
        return Decimal(word)
    return {"true": 1, "false": 0}.get(word.lower())
