"""How a dataset's description looks in the terminal."""

from typing import Any

from masklab.cli.console import show, show_table

MAX_COLUMNS, N_COLUMNS_OF_MANY = 60, 30
MAX_CLASSES = 20


def show_description(description: dict[str, Any]) -> None:
    if fold := description["fold"]:
        show(f"It has {description['folds']} folds. These figures are from {fold}.")
    show(
        f"Ranked by {description['metric']}. {description['missing']:.1%} of the cells are missing."
    )
    show(_target(description))
    show()
    shares = description["missing_by_row"]
    show_table(
        ["Features missing", *shares],
        [["Training rows", *map(_share, shares.values())]],
        figures=shares,
    )
    show()
    _show_columns(description["columns"])
    if description["warnings"]:
        show()
    show_warnings(description)


def show_warnings(description: dict[str, Any]) -> None:
    for warning in description["warnings"]:
        show(f"Note: {warning}", "yellow")


def _target(description: dict[str, Any]) -> str:
    if amounts := description["target_range"]:
        first, median, third = map(_number, amounts["quartiles"])
        return (
            f"Target: from {_number(amounts['lowest'])} to {_number(amounts['highest'])}, "
            f"with quartiles {first}, {median} and {third}."
        )
    classes = description["classes"]
    entries = {label: f"{label} {_share(share)}" for label, share in classes.items()}
    if len(classes) <= MAX_CLASSES:
        return f"Classes: {', '.join(entries.values())}"
    commonest, rarest = (entries[pick(classes, key=classes.get)] for pick in (max, min))
    return f"Classes: {len(classes):,}, from {commonest} down to {rarest}"


def _show_columns(columns: list[dict[str, Any]]) -> None:
    shown = columns
    if len(columns) > MAX_COLUMNS:
        shown = sorted(columns, key=lambda column: -column["missing"])[:N_COLUMNS_OF_MANY]
    header = ["Column", "Kind", "Missing", "Mean", "Lowest", "Highest", "Distinct"]
    rows = [
        [
            column["name"],
            column["kind"],
            _share(column["missing"]),
            *(_number(column.get(key)) for key in ("mean", "lowest", "highest")),
            "~" * column.get("distinct_is_estimate", 0) + _number(column.get("distinct")),
        ]
        for column in shown
    ]
    show_table(header, rows, figures=header[2:])
    if len(shown) < len(columns):
        which = "those with most gaps" if shown[0]["missing"] else "the first, as none has a gap"
        show(f"{len(shown)} of {len(columns):,} columns: {which}. --json has them all.", "dim")


def _share(share: float) -> str:
    """A few rows never round to none, nor nearly all to all."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def _number(number: float | None) -> str:
    if number is None:
        return ""
    return f"{number:,.0f}" if 1e4 <= abs(number) < 1e12 else f"{number:,.5g}"
