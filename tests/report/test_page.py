"""The report's files, and its page in a real browser."""

import csv
import json
import shlex
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import made_up
from browser import CHROMIUM, open_page
from masklab.data.prepared import find_dataset
from masklab.report import charts
from masklab.report.formats import csv_text, latex_text
from masklab.report.slices import calibration, gap_spans
from masklab.report.tables import TextTable
from masklab.report.tuning import importance
from masklab.stats.intervals import Interval
from support import signal_frame, store_frame

SCRIPT = "<script>document.title='ran'</script>"
FIGURES = {
    *("Against xgboost", "Mean rank", "Elo", "Score against cost", "By a row's gaps", "Over time"),
    *("Calibration", "Learning curves", "History", "Importance of settings"),
    *("mask_prob by mask_ratio", "epsilon by adv_steps", "Columns with most gaps"),
}


@pytest.fixture
def report(masklab, store, tmp_path):
    frame, random = signal_frame(), np.random.default_rng(0)
    frame[SCRIPT] = np.where(random.random(800) < 0.5, np.nan, 1.5)
    frame["day"] = pd.date_range("2020-01-01", periods=800)
    frame.to_csv(file := tmp_path / "my loans.csv", index=False)
    masklab("prepare", "loans", "--from", file, "--target", "y", "--time", "day")
    prices = store_frame(store, signal_frame("regression"), tmp_path, "prices")
    for table in (find_dataset(store, "loans"), prices):
        made_up.sweep(table, "xgboost", 1.0, flags=["--set", "lr=0.1"])
        for method, noise, keys in (
            ("masktab", 0.4, ("mask_prob", "mask_ratio")),
            ("met", 3.0, ("epsilon", "adv_steps")),
        ):
            trials = [
                (dict(zip(keys, x, strict=True)), x[0]) for x in random.random((12, 2)).tolist()
            ]
            made_up.sweep(table, method, noise, trials=trials)
    failed = {"sweep": "tabm", "name": "tabm", "method": "tabm", "finals": [], "error": SCRIPT}
    made_up.sweep(prices, "met", 3.0).model_copy(update=failed).write(store)
    assert masklab("leaderboard", "--out", tmp_path / "report").status == 0
    return tmp_path / "report"


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH")
def test_the_page_draws_sorts_and_keeps_text_as_text_without_a_network(report, tmp_path):
    with open_page(tmp_path / "profile") as page:
        for domain in ("Log", "Runtime", "Network"):
            page.send(f"{domain}.enable")
        page.send(
            "Network.emulateNetworkConditions",
            offline=True,
            latency=0,
            downloadThroughput=0,
            uploadThroughput=0,
        )
        page.send(
            "Emulation.setDeviceMetricsOverride",
            width=360,
            height=700,
            deviceScaleFactor=1,
            mobile=True,
        )
        page.send("Page.navigate", url=(report / "index.html").as_uri())
        shown = page.wait_for("To repeat it")
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")

        def of_all(selector, script):
            found = f"[...document.querySelectorAll({json.dumps(selector)})].map(each => {script})"
            return json.loads(page.evaluate(f"JSON.stringify({found})"))

        assert page.evaluate("document.title") == "masklab leaderboard"
        assert shown.index("masktab is better than xgboost, and met is worse.") < shown.index(
            "Rank\t"
        )
        assert SCRIPT in of_all("td", "each.textContent")
        assert SCRIPT in of_all("svg title", "each.textContent")
        assert page.evaluate("document.scripts.length") == 1
        assert "tabm\tmissing\tfailed" in shown
        assert "2021-" in shown  # the spans of time

        drawn = of_all(
            "svg",
            "[each.ariaLabel, each.clientWidth, each.querySelectorAll('.fill, .stroke').length]",
        )
        assert {title for title, _, _ in drawn} >= FIGURES
        assert all(250 < width <= 360 and n_marks for _, width, n_marks in drawn)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        def sorted_by(table, heading):
            page.evaluate(f"document.querySelectorAll('{table} th button')[{heading}].click()")
            return of_all(f"{table} td:first-child", "each.textContent")

        table = ".verdict:first-of-type"
        assert [sorted_by(table, 2), sorted_by(table, 2)] == [
            ["met", "masktab"],
            ["masktab", "met"],
        ]
        assert sorted_by("#data-1 > .scroll", 1) == ["1", "3", "2"]

        kinds = [event["method"] for event in page.events]
        assert not {"Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled"} & {
            *kinds
        }
        assert kinds.count("Network.requestWillBeSent") == 1
        page.evaluate(
            "fetch('http://127.0.0.1:9/').catch(() => {})"
        )  # shows that one would be seen
        page.evaluate("0")
        assert "Log.entryAdded" in [event["method"] for event in page.events]


def test_the_page_has_the_commands_that_repeat_it(report, tmp_path):
    page = (report / "index.html").read_text()
    commands = ElementTree.fromstring(page[page.index("<pre") : page.index("</pre>") + 6]).text
    lines = [shlex.split(line, comments=True) for line in commands.splitlines()]
    source = str(tmp_path / "my loans.csv")
    assert lines[0][1:] == ["prepare", "loans", "--from", source, "--target", "y", "--time", "day"]
    assert ["masklab", "sweep", "xgboost", "loans", "--set", "lr=0.1"] in lines
    assert r"masktab & better & +0." in (report / "leaderboard.tex").read_text()


def test_text_stays_text_in_csv_latex_and_a_lone_figure():
    cells = ["=1+1", " @x", "-a", -1.5, "a,b"]
    assert next(csv.reader([csv_text([cells])])) == ["'=1+1", "' @x", "'-a", "-1.5", "a,b"]
    table = TextTable(title="a_b", subtitle="5%", header=["Method"], rows=[[r"[\input{x}]&$"]])
    assert r"{[}\textbackslash{}input\{x\}{]}\&\$ \\" in latex_text([table])
    assert r"\caption{a\_b: 5\%.}" in latex_text([table])
    figure = charts.forest(SCRIPT, "", [('"\x01<b>', Interval(1.0), "c0")], label="&", mark=None)
    assert {SCRIPT, '" <b>', "&"} <= set(ElementTree.fromstring(figure.svg(alone=True)).itertext())


def test_importance_finds_the_setting_that_matters_and_calibration_a_bias():
    matters, idle = np.random.default_rng(0).random((2, 60))
    merits = -np.abs(matters - 0.4)
    assert importance(idle.tolist(), merits) < 0.1 < 0.6 < importance(matters.tolist(), merits)
    assert importance(["a" if x > -0.2 else None for x in merits], merits) > 0.6

    said = np.linspace(0, 1, 5000)
    y = (np.random.default_rng(0).random(5000) < said / 2) * 1
    bins = np.array(calibration(y, np.stack([1 - said, said], axis=1), np.ones(5000)))
    assert bins[:, 1] == pytest.approx(bins[:, 0] / 2, abs=0.05)


def test_a_handful_of_rows_is_no_slice_and_a_point_at_the_edge_keeps_its_name():
    gaps = np.repeat([0, 0.07, 0.14, 0.21], [15_060, 258, 944, 19])
    assert list(np.bincount(gap_spans(gaps))) == [15_060, 258, 963]
    frame = charts.Frame(title="", caption="", x_label="", y_label="", log_x=True)
    points = [
        (1.6, 0.9284, "lightgbm", "c0"),
        (2, 0.9274, "xgboost", "c0"),
        (10, 0.91, "met", "c0"),
    ]
    assert ">lightgbm<" in str(charts.scatter(frame, points, named=True).svg())
