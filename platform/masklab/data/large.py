"""Preparing a table that need not fit in memory, in two passes over its pieces.

The first settles the types, and collects the columns that the split is drawn from. Those are all
that this process holds. The second writes the shards.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from masklab.data.dealing import Keys
from masklab.data.hashing import hash_cells
from masklab.data.inference import Survey, make_plan, matching, named_roles
from masklab.data.plan import Plan, check_values, infinity_notes
from masklab.data.pool import Pool
from masklab.data.prepared import DatasetInfo, PreparedDataset, SplitInfo, commit, with_classes
from masklab.data.schema import Origin, TableOptions
from masklab.data.sharding import Sharder, Written, fingerprint, move_into_place
from masklab.data.sides import Sides, draw_sides
from masklab.data.sources.files import Source
from masklab.data.sources.pieces import Piece, Read, Spool
from masklab.data.splits import check_sides
from masklab.storage import Location

SURVEYS_PER_MERGE = 32


@dataclass(frozen=True, kw_only=True)
class Drawn:
    splits: list[Sides]
    origin: Origin = "whole"


@dataclass(frozen=True)
class LargeDraft:
    """A table that has been found and opened. Its rows are checked as it is written."""

    name: str
    source: Source
    plan: Plan | None = None  # of a published dataset, whose types are known
    draw: Callable[[Keys], Drawn] | None = None  # likewise its split


def write_large(store: Location, draft: LargeDraft, pool: Pool) -> PreparedDataset:
    """Nothing outside the scratch folder changes until every shard is written."""
    source = draft.source
    with pool.scratch(store) as scratch:
        pieces = []
        for piece in source.pieces(Spool(scratch / "source", not pool.sees_local_files)):
            pieces.append(piece)
            pool.on_progress(source.share_in(pieces), "cutting it into pieces")
        plan, key_reads = draft.plan, [piece.read for piece in pieces]
        if plan is None:
            plan, key_reads = _settle_types(source, pieces, Spool(scratch / "keys"), pool)
        sizes, drawn = _draw(draft, plan, key_reads, pool)
        sharder = Sharder.of(plan, scratch, drawn.splits)
        starts = np.cumsum([0, *sizes]).tolist()
        tasks = [
            (index, piece, start, [sides.side[start:end] for sides in drawn.splits])
            for index, (piece, start, end) in enumerate(
                zip(pieces, starts[:-1], starts[1:], strict=True)
            )
            if end > start
        ]
        written = Written.total(pool.map(sharder.write, tasks, "writing shards"))
        sharder.finish(written)
        info = _describe(draft, plan, drawn, written)
        move_into_place(sharder.folder, PreparedDataset(store, info))
        return commit(store, info)


def _settle_types(
    source: Source, pieces: list[Piece], spool: Spool, pool: Pool
) -> tuple[Plan, list[Read]]:
    """The plan, and for each piece a quick way to the columns that the split is drawn from."""
    options, surveys, key_reads = source.options, [], []
    for survey, read in pool.map(partial(_survey, options, spool), pieces, "settling types"):
        surveys.append(survey)
        key_reads.append(read)
        if len(surveys) == SURVEYS_PER_MERGE:
            surveys = [Survey.merge(surveys, options)]
    if not sum(survey.n_rows for survey in surveys):
        raise source.no_rows()
    survey = Survey.merge(surveys, options)
    return make_plan(survey, options, commas_likely=source.commas_likely), key_reads


def _survey(options: TableOptions, spool: Spool, piece: Piece) -> tuple[Survey, Read]:
    raw, _ = piece.read()
    names = raw.column_names
    keys = {*matching(options.target or "", names), *named_roles(names, replace(options, id=None))}
    return Survey.of(raw, options), spool.hold_rows(raw.select(sorted(keys)))


def _draw(
    draft: LargeDraft, plan: Plan, key_reads: list[Read], pool: Pool
) -> tuple[list[int], Drawn]:
    """Each piece's number of rows, and the split."""
    parts = list(pool.map(partial(_keys, plan), key_reads, "drawing the split"))
    if not sum(map(len, parts)):
        raise draft.source.no_rows()
    keys = Keys(plan.typed(pa.concat_tables(parts, promote_options="permissive")))
    drawn = draft.draw(keys) if draft.draw else Drawn(splits=draw_sides(keys, draft.source.options))
    for sides in drawn.splits:
        check_sides(keys.table, sides)
    return [len(part) for part in parts], drawn


def _keys(plan: Plan, read: Read) -> pa.Table:
    schema, roles = plan.schema, plan.schema.roles
    wanted = {schema.target, *filter(None, roles.model_dump(exclude={"id"}).values())}
    rows, _ = plan.apply(read()[0], only=wanted)
    check_values(rows, schema, is_whole=False)
    columns = {}
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if name == roles.group and name not in (roles.time, roles.weight, roles.split_column):
            column = pa.array(hash_cells(column), mask=np.asarray(column.is_null()))
        elif pa.types.is_dictionary(column.type) and len(column.chunk(0).dictionary) < 2**7:
            column = column.cast(pa.dictionary(pa.int8(), pa.large_string()))
        columns[name] = column
    return pa.table(columns)


def _describe(draft: LargeDraft, plan: Plan, drawn: Drawn, written: Written) -> DatasetInfo:
    schema = plan.schema
    notes = (
        *draft.source.notes,
        *written.notes,
        *plan.notes,
        *infinity_notes(written.n_infinite),
        *drawn.splits[0].notes,
    )
    if schema.task != "regression":
        trained = sum((tally.classes for tally in written.tallies), Counter[str]())
        schema, unseen = with_classes(schema, list(trained), list(written.labels))
        notes += unseen
    return DatasetInfo(
        name=draft.name,
        fingerprint=fingerprint(schema, drawn.origin, written),
        origin=drawn.origin,
        table=schema,
        splits={
            sides.name: SplitInfo(recipe=sides.recipe, rows=sides.n_rows) for sides in drawn.splits
        },
        notes=tuple(dict.fromkeys(notes)),
        time_is_date=plan.time_is_date,
    )
