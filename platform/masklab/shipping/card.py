"""The model card: what a model learned from, how well it does, and where not to trust it."""

from typing import Any

from masklab.config import Document
from masklab.data.schema import Schema
from masklab.data.usual import Usual
from masklab.report.formats import markdown_bullets, markdown_lines, markdown_text
from masklab.report.numbers import METRIC_NAMES, score_text
from masklab.report.tables import TextTable
from masklab.storage import Location

CARD, README = "card.json", "README.md"
HOLDS_ROWS = "The folder holds training rows. Share it only as you would those."


class Card(Document):
    name: str  # of its sweep
    method: str
    dataset: str  # as it is shown
    fingerprint: str | None = None
    split: str  # in words
    rows: dict[str, int]
    settings: dict[str, Any]
    scores: dict[str, dict[str, float]]  # by what they are of
    verdict: str | None = None
    limits: list[str]
    environment: dict[str, str]
    usual: Usual

    def write(self, folder: Location, schema: Schema) -> None:
        (folder / CARD).write_document(self)
        (folder / README).write_bytes(self._markdown(schema).encode())

    def _markdown(self, schema: Schema) -> str:
        task = f"It predicts {schema.target!r} ({schema.task}"
        task += f": {', '.join(schema.classes)})." if schema.classes else ")."
        rows = ", ".join(f"{n:,} {part}" for part, n in self.rows.items() if n)
        lines = [f"# {markdown_text(f'{self.name} on {self.dataset}')}", ""]
        lines += [markdown_text(f"{task} Rows: {rows} (split: {self.split})."), ""]
        lines += ["```sh", "masklab predict THIS_FOLDER rows.csv --out scores.csv", "```", ""]
        lines += markdown_lines(self._scores(schema)) if self.scores else []
        lines += ["## Limits", "", *markdown_bullets(self.limits)]
        versions = ", ".join(f"{key} {value}" for key, value in self.environment.items())
        settings = TextTable(
            title="Settings",
            subtitle=f"Of {self.method}. Made with: {versions}.",
            header=["Setting", "Value"],
            rows=[[key, str(value)] for key, value in self.settings.items()],
            words=("Setting", "Value"),
        )
        return "\n".join(
            [*lines, *markdown_lines(self._columns(schema)), *markdown_lines(settings)]
        )

    def _scores(self, schema: Schema) -> TextTable:
        metrics = list(next(iter(self.scores.values())))
        return TextTable(
            title="Scores",
            subtitle=("Of the target's logarithm. " * schema.log_target)
            + "Validation flatters, as the model was chosen on it.",
            header=["Rows", *(METRIC_NAMES[metric] for metric in metrics)],
            rows=[[of, *(score_text(own[m]) for m in metrics)] for of, own in self.scores.items()],
            notes=list(filter(None, [self.verdict])),
            words=("Rows",),
        )

    def _columns(self, schema: Schema) -> TextTable:
        kinds = dict.fromkeys(schema.numeric, "number") | dict.fromkeys(
            schema.parsing.dates, "date"
        )
        return TextTable(
            title="Columns",
            subtitle="Rows need these, in any order. Others are ignored.",
            header=["Column", "Kind", "Missing in training"],
            rows=[
                [name, kinds.get(name, "category"), f"{own.counts[0] / sum(own.counts):.1%}"]
                for name, own in self.usual.columns.items()
                if name not in schema.parsing.calendar
            ],
            words=("Column", "Kind"),
        )


def usual_limits(schema: Schema) -> list[str]:
    limits = [
        "Its scores hold for rows like its training rows. predict warns if gaps or values drift.",
        "A category that training seldom or never saw counts as one rare level, and a number "
        "beyond the training range tells it little more than the range's end.",
        "It has not been checked for fairness between groups of people.",
    ]
    if not schema.roles.time:
        limits.append("Its split ignores time, so it may do worse on later rows.")
    if schema.log_target:
        limits.append("It learned logarithms, so it predicts nearer the median than the mean.")
    return limits
