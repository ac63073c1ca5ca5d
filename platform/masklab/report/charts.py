"""The kinds of chart."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from masklab.report.numbers import interval_text, score_text
from masklab.report.svg import CHARACTER, WIDTH, Axis, Figure, shortened
from masklab.stats.intervals import Interval

N_COLOURS = 6
ROW = 22
LONGEST_LABEL = 24

Curve = Sequence[tuple[float, Interval]]


def _ends(found: Interval) -> list[float]:
    return [x for x in (found.low, found.value, found.high) if x is not None]


def _room_for(labels: Sequence[str], most: int = LONGEST_LABEL) -> float:
    return 12 + CHARACTER * min(most, max(map(len, labels), default=0))


def _x_axis(figure: Figure, x: Axis, ticks: Mapping[float, str], top: float, label: str) -> None:
    bottom = figure.height - 38
    for value, text in filter(lambda tick: tick[1], ticks.items()):
        figure.line(x(value), top, x(value), bottom, "grid")
        figure.text(x(value), bottom + 11, text, "middle soft")
    figure.text(min((x.start + x.end) / 2, WIDTH - len(label) * 3), bottom + 28, label, "middle")


def forest(
    title: str,
    caption: str,
    rows: Sequence[tuple[str, Interval, str]],
    *,
    label: str,
    mark: float | None,
    most: int = LONGEST_LABEL,
) -> Figure:
    """Each row is a name, its interval and its CSS class. `mark` gets a line of its own."""
    figure = Figure(title, caption, ROW * len(rows) + 46)
    left = _room_for([name for name, _, _ in rows], most)
    values = [x for _, found, _ in rows for x in _ends(found)] + ([] if mark is None else [mark])
    x = Axis.over(values, left, WIDTH - 14)
    _x_axis(figure, x, x.ticks(), 0, label)
    if mark is not None:
        figure.line(x(mark), 0, x(mark), figure.height - 38, "rule")
    for index, (name, found, kind) in enumerate(rows):
        y, ends = 15 + ROW * index, _ends(found)
        figure.text(left - 8, y, name, "end", most=most)
        figure.line(x(ends[0]), y, x(ends[-1]), y, f"stroke {kind}")
        figure.dot(x(found.value), y, f"fill {kind}", f"{name}: {interval_text(found)}")
    return figure


def bars(title: str, caption: str, shares: Mapping[str, float]) -> Figure:
    figure, left = Figure(title, caption, ROW * len(shares) + 6), _room_for(list(shares))
    scale = (WIDTH - left - 50) / (max(shares.values()) or 1)
    for index, (name, share) in enumerate(shares.items()):
        y = 13 + ROW * index
        figure.text(left - 8, y, name, "end", most=LONGEST_LABEL)
        figure.add("rect", "fill c0", x=left, y=y - 7, width=share * scale, height=14)
        figure.text(left + share * scale + 5, y, f"{share:.1%}", "soft")
    return figure


def named_ticks(names: Sequence[str]) -> dict[float, str]:
    """At 0, 1 and so on, with room at both ends."""
    return {-0.3: "", **{float(at): name for at, name in enumerate(names)}, len(names) - 0.7: ""}


@dataclass(frozen=True, kw_only=True)
class Frame:
    """What a plot in two dimensions says of itself."""

    title: str
    caption: str
    x_label: str
    y_label: str
    x_ticks: Mapping[float, str] | None = None
    log_x: bool = False
    diagonal: bool = False

    def open(
        self, xs: list[float], ys: list[float], legend: Sequence[str] = ()
    ) -> tuple[Figure, Axis, Axis]:
        places, across, down = [], 0.0, 8.0
        for name in legend:
            if across + (width := _room_for([name]) + 14) > WIDTH:
                across, down = 0, down + 17
            places.append((across, down))
            across += width
        top = down + 30 if legend else 22
        figure = Figure(self.title, self.caption, top + 220)
        for index, (name, (across, down)) in enumerate(zip(legend, places, strict=True)):
            figure.dot(across + 6, down, f"fill c{index % N_COLOURS}", radius=4.5)
            figure.text(across + 15, down, name, most=LONGEST_LABEL)
        if self.diagonal:
            xs = ys = xs + ys
        y = Axis.over(ys, figure.height - 38, top)
        left = _room_for(list(y.ticks().values()))
        x = Axis.over([*xs, *(self.x_ticks or ())], left, WIDTH - 16, log=self.log_x)
        figure.text(0, top - 12, self.y_label, "soft")
        for value, text in y.ticks().items():
            figure.line(left, y(value), x.end, y(value), "grid")
            figure.text(left - 6, y(value), text, "end soft")
        _x_axis(figure, x, self.x_ticks or x.ticks(), top, self.x_label)
        if self.diagonal:
            figure.line(x.start, y.start, x.end, y.end, "rule")
        return figure, x, y


def lines(frame: Frame, curves: Mapping[str, Curve], *, dots: bool = True) -> Figure:
    points = [point for curve in curves.values() for point in curve]
    ys = [y for _, found in points for y in _ends(found)]
    figure, x, y = frame.open([x for x, _ in points], ys, list(curves) * (len(curves) > 1))
    has_whiskers = len(ys) > len(points)
    for index, (name, curve) in enumerate(curves.items()):
        colour, shift = f"c{index % N_COLOURS}", 4 * (index - (len(curves) - 1) / 2) * has_whiskers
        figure.path([(x(at) + shift, y(found.value)) for at, found in curve], f"stroke {colour}")
        for at, found in curve if dots or len(curve) == 1 else ():
            across, ends = x(at) + shift, _ends(found)
            if has_whiskers:
                figure.line(across, y(ends[0]), across, y(ends[-1]), f"stroke thin {colour}")
            tip = f"{name}: {interval_text(found)}"
            figure.dot(across, y(found.value), f"fill {colour}", tip, radius=3)
    return figure


def scatter(
    frame: Frame,
    points: Sequence[tuple[float, float, str, str]],
    *,
    named: bool = False,
    trace: Sequence[tuple[float, float]] = (),
) -> Figure:
    """Each point is x, y, its name and its CSS class. A name without room is left out."""
    figure, x, y = frame.open([point[0] for point in points], [point[1] for point in points])
    if trace:
        figure.path([(x(a), y(b)) for a, b in trace], "stroke c1")
    taken: list[tuple[float, float, float]] = [(x(a) - 4, x(a) + 4, y(b)) for a, b, _, _ in points]
    for a, b, name, kind in points:
        figure.dot(x(a), y(b), f"fill {kind}", f"{name}: {score_text(b)}", 3.5 if named else 2.5)
        width = CHARACTER * len(shortened(name, LONGEST_LABEL))
        centred = min(max(x(a) - width / 2, x.start), WIDTH - width)
        spots = [(x(a) + 6, 0), (x(a) - 6 - width, 0), (centred, -12), (centred, 12)]
        for start, down in spots if named else ():
            box = (start, start + width, y(b) + down)
            is_free = all(
                box[1] < lo or hi < box[0] or abs(box[2] - at) > 10 for lo, hi, at in taken
            )
            if is_free and x.start <= start <= WIDTH - width:
                figure.text(start + width / 2, box[2], name, "middle", most=LONGEST_LABEL)
                taken.append(box)
                break
    return figure


def heat(
    frame: Frame,
    rows: Sequence[str],
    columns: Sequence[str],
    cells: Sequence[Sequence[float | None]],
    *,
    sign: float = 1.0,
    centred: bool = False,
) -> Figure:
    """The higher `sign` x a cell, the deeper its colour. If `centred`, below 0 has another."""
    left = _room_for(rows, 18)
    width = (WIDTH - left - 4) / len(columns)
    height, is_upright = min(30.0, width), _room_for(columns) - 10 > width
    below = _room_for(columns, 18) if is_upright else 38
    figure = Figure(frame.title, frame.caption, 20 + height * len(rows) + below)
    seen = [sign * cell for row in cells for cell in row if cell is not None] or [0.0]
    low = 0.0 if centred else min(seen)
    reach, small = max(abs(x - low) for x in seen) or 1.0, "tiny " * (height < 11)
    figure.text(0, 8, frame.y_label, "soft")
    for down, (name, row) in enumerate(zip(rows, cells, strict=True)):
        y = 20 + height * down
        figure.text(left - 6, y + height / 2, name, f"{small}end", most=18)
        for across, cell in enumerate(row):
            if cell is None:
                continue
            share, x = (sign * cell - low) / reach, left + width * across
            box = {"x": x, "y": y, "width": width - 1, "height": height - 1}
            figure.add(
                "rect",
                "fill worse" if share < 0 else "fill c0",
                tip=f"{name}, {columns[across]}: {score_text(cell)}",
                text="",
                fill_opacity=f"{0.06 + (0.5 if width > 48 else 0.94) * abs(share):.2f}",
                **box,
            )
            if width > 48:
                figure.text(x + width / 2, y + height / 2, score_text(cell), "middle")
    bottom = 20 + height * len(rows)
    for across, name in enumerate(columns):
        x = left + width * (across + 0.5)
        if is_upright:
            turn = f"translate({x + 3:.1f} {bottom + 5:.1f}) rotate(-90)"
            figure.add("text", f"{small}end", text=shortened(name, 18), tip=name, transform=turn)
        else:
            figure.text(x, bottom + 10, name, "middle")
    if not is_upright:
        figure.text((left + WIDTH) / 2, bottom + 27, frame.x_label, "middle soft")
    return figure


def graph(
    title: str, caption: str, names: Sequence[str], links: Mapping[tuple[int, int], float]
) -> Figure:
    """The names on a ring, in their order. A link's strength is from 0 to 1."""
    figure, radius = Figure(title, caption, WIDTH - 20), 100
    middle = (WIDTH / 2, figure.height / 2)

    def place(index: int, distance: float) -> tuple[float, float]:
        angle = 2 * math.pi * index / len(names)
        return middle[0] + distance * math.cos(angle), middle[1] + distance * math.sin(angle)

    for (one, other), strength in links.items():
        (x1, y1), (x2, y2) = place(one, radius), place(other, radius)
        bend = ((x1 + x2 + 2 * middle[0]) / 4, (y1 + y2 + 2 * middle[1]) / 4)
        figure.add(
            "path",
            "link c0",
            d=f"M{x1:.1f} {y1:.1f}Q{bend[0]:.1f} {bend[1]:.1f} {x2:.1f} {y2:.1f}",
            stroke_width=0.5 + 4 * max(0.0, strength),
            tip=f"{names[one]}, {names[other]}: {strength:.2f}",
        )
    for index, name in enumerate(names):
        figure.dot(*place(index, radius), "fill c0", name)
        degrees, (x, y) = 360 * index / len(names), place(index, radius + 8)
        is_left = 90 < degrees < 270
        turn = f"translate({x:.1f} {y:.1f}) rotate({degrees + 180 * is_left:.0f})"
        kind = "end" * is_left
        figure.add("text", kind, text=shortened(name, 16), tip=name, transform=turn, y=4)
    return figure


def critical_differences(
    title: str, caption: str, ranks: Mapping[str, float], difference: float
) -> Figure:
    """Demšar's diagram. `ranks` run from the best, and a bar joins those that may be equal."""
    values = list(ranks.values())
    lasts = [max(j for j, far in enumerate(values) if far - near < difference) for near in values]
    joined = [(i, j) for i, j in enumerate(lasts) if j > i and (not i or j > lasts[i - 1])]
    n_left, top = math.ceil(len(ranks) / 2), 44 + 7 * len(joined)
    figure, side = Figure(title, caption, top + 17 * n_left), _room_for(list(ranks), 16)
    x = Axis(1, len(ranks), side + 6, WIDTH - side - 6)
    figure.line(x.start, 24, x.end, 24, "rule")
    for place in range(1, len(ranks) + 1, math.ceil(len(ranks) / 10)):
        figure.line(x(place), 19, x(place), 24, "rule")
        figure.text(x(place), 9, str(place), "middle soft")
    for index, (name, rank) in enumerate(ranks.items()):
        is_left = index < n_left
        y = top + 17 * (index if is_left else len(ranks) - 1 - index)
        edge = side if is_left else WIDTH - side
        figure.path([(x(rank), 24), (x(rank), y), (edge, y)], "stroke thin same")
        figure.text(edge + (-4 if is_left else 4), y, name, "end" * is_left, most=16)
    for row, (first, last) in enumerate(joined):
        y = 32 + 7 * row
        figure.line(x(values[first]) - 3, y, x(values[last]) + 3, y, "stroke thick c0")
    return figure
