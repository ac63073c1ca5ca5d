"""Drawing in SVG. All text is escaped here, and colours come from pages/figure.css."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markupsafe import Markup, escape

WIDTH = 420  # about a phone's, so that text keeps its size there
CHARACTER = 6.5  # the width of one, about
PAGES = Path(__file__).with_name("pages")


@cache
def figure_style() -> str:
    return (PAGES / "figure.css").read_text()


def _safe(text: object) -> Markup:
    return escape(re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", str(text)))


def shortened(text: str, n_characters: int) -> str:
    """In the middle, as the names of a table's columns often differ only at their ends."""
    half = (n_characters - 1) // 2
    return text if len(text) <= n_characters else f"{text[:half]}…{text[-half:]}"


class Figure:
    def __init__(self, title: str, caption: str, height: float) -> None:
        self.title, self.caption, self.height = title, caption, round(height)
        self._parts: list[str] = []

    def add(self, tag: str, kind: str, *, tip: str = "", text: str = "", **at: float | str) -> None:
        """`kind` is its CSS classes."""
        values = {k: round(x, 1) if isinstance(x, float) else _safe(x) for k, x in at.items()}
        attributes = "".join(f' {key.replace("_", "-")}="{x}"' for key, x in values.items())
        inside = _safe(text) + (Markup("<title>{}</title>").format(_safe(tip)) if tip else "")
        self._parts.append(f'<{tag} class="{kind}"{attributes}>{inside}</{tag}>')

    def line(self, x1: float, y1: float, x2: float, y2: float, kind: str) -> None:
        self.add("line", kind, x1=x1, y1=y1, x2=x2, y2=y2)

    def text(self, x: float, y: float, text: str, kind: str = "", *, most: int = 80) -> None:
        """Centred on `y`."""
        shown = shortened(text, most)
        self.add("text", kind, x=x, y=y + 4, text=shown, tip="" if shown == text else text)

    def dot(self, x: float, y: float, kind: str, tip: str = "", radius: float = 3.5) -> None:
        self.add("circle", kind, cx=x, cy=y, r=radius, tip=tip)

    def path(self, points: Iterable[tuple[float, float]], kind: str) -> None:
        self.add("polyline", kind, points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points))

    def svg(self, *, alone: bool = False) -> Markup:
        """If `alone`, a file of its own, with its style and title."""
        top = 26 if alone else 0
        box = f'viewBox="0 {-top} {WIDTH} {self.height + top}" aria-label="{_safe(self.title)}"'
        start = ""
        if alone:
            box += f' xmlns="http://www.w3.org/2000/svg" width="{WIDTH * 5 // 4}"'
            start = (
                f'<style>{figure_style()}</style><rect class="paper" y="{-top}" width="100%" '
                f'height="100%"/><text class="strong" x="4" y="-9">{_safe(self.title)}</text>'
            )
        return Markup(f'<svg class="chart" role="img" {box}>{start}{"".join(self._parts)}</svg>')


@dataclass(frozen=True)
class Axis:
    """From values to pixels."""

    low: float
    high: float
    start: float
    end: float
    log: bool = False

    @classmethod
    def over(
        cls, values: Iterable[float], start: float, end: float, *, log: bool = False
    ) -> "Axis":
        seen = [math.log10(x) if log else x for x in values] or [0.0]
        low, high = min(seen), max(seen)
        is_flat = high - low <= 1e-9 * abs(high)
        margin = (abs(low) / 20 or 0.5) if is_flat else (high - low) / 16
        return cls(low - margin, high + margin, start, end, log)

    def __call__(self, value: float) -> float:
        share = ((math.log10(value) if self.log else value) - self.low) / (self.high - self.low)
        return self.start + share * (self.end - self.start)

    def ticks(self) -> dict[float, str]:
        if self.log:
            span = self.high - self.low
            leads = (1,) if span > 2 else (1, 2, 5) if span > 0.8 else (1, 1.5, 2, 3, 5, 7)
            powers = range(math.floor(self.low), math.ceil(self.high) + 1)
            values = [lead * 10.0**power for power in powers for lead in leads]
            return {x: f"{x:,g}" for x in values if self.low <= math.log10(x) <= self.high}
        rough = (self.high - self.low) / 5.5
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(lead * unit for lead in (1, 2, 5, 10) if lead * unit >= rough)
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        digits = max(0, -math.floor(math.log10(step) + 1e-9))
        form = f",.{digits}f" if digits < 7 and step < 1e6 else ".4g"
        return {n * step: f"{n * step + 0.0:{form}}" for n in steps}
