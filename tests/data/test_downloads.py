"""Downloads on first use, from a server on loopback."""

import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from masklab.data.catalog import check_available, open_dataset, prepare
from masklab.data.sources import download
from masklab.data.sources.registry import REGISTRY, Downloadable
from masklab.data.sources.remotes import REMOTES
from masklab.errors import DataError
from support import contents, free_port

ROWS = "".join(f"{i} {'0 ' * 20}{3 if i % 4 else 1}  \n" for i in range(100)).encode()


class Handler(BaseHTTPRequestHandler):
    """Gives the server's `answers` in turn, and then sound files."""

    def do_GET(self):
        self.server.asked.append(self.path)
        answer = self.server.answers.pop(0) if self.server.answers else "sound"
        if answer == "silent":
            self.rfile.read(1)  # until the client hangs up
            return
        self.send_response(answer if isinstance(answer, int) else 200)
        if answer != "endless":
            self.send_header("Content-Length", 10**9 if answer == "huge" else len(ROWS))
        self.end_headers()
        bodies = {"cut": ROWS[:99], "altered": ROWS[::-1], "endless": ROWS * 2}
        self.wfile.write(bodies.get(answer, ROWS))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.answers, server.pauses = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        checksum = f"sha256:{hashlib.sha256(ROWS).hexdigest()}"
        remotes = [
            replace(
                remote,
                urls=(f"{server.url}/first/{remote.file}", f"{server.url}/second/{remote.file}"),
                max_bytes=len(ROWS),
                checksum=checksum,
            )
            for remote in REMOTES["thyroid"]
        ]
        monkeypatch.setitem(REMOTES, "thyroid", remotes)
        monkeypatch.setattr(download.time, "sleep", server.pauses.append)
        monkeypatch.setenv("MASKLAB_MIRROR", server.url)
        monkeypatch.setenv("MASKLAB_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_first_use_downloads_once_and_reports_progress(server, store, tmp_path):
    check_available(store, "thyroid")
    assert not server.asked
    reports = []
    dataset = open_dataset(store, "thyroid", on_progress=lambda *report: reports.append(report))
    assert sum(dataset.rows.values()) == 200
    assert (1.0, "downloading ann-test.data, 0.0 MB") in reports
    prepare(store, "thyroid")
    assert server.asked == ["/thyroid/ann-train.data", "/thyroid/ann-test.data"]
    left = sorted(path.name for path in (tmp_path / "data").rglob("*"))
    assert left == ["ann-test.data", "ann-train.data", "thyroid"]


@pytest.mark.parametrize("answer", [503, 429, "cut", "altered"])
def test_a_passing_fault_is_retried_after_growing_pauses(server, store, tmp_path, answer):
    (tmp_path / "data/thyroid").mkdir(parents=True)
    (tmp_path / "data/thyroid/notes.txt").write_bytes(b"mine")
    server.answers = [answer, answer]
    open_dataset(store, "thyroid")
    assert sorted(contents(tmp_path / "data").values()) == [ROWS, ROWS, b"mine"]
    assert 0 < server.pauses[1] < server.pauses[2]


def test_without_a_mirror_the_next_address_is_tried(server, store, monkeypatch):
    monkeypatch.delenv("MASKLAB_MIRROR")  # the fixture has pointed thyroid at loopback
    server.answers = [404]
    open_dataset(store, "thyroid")
    assert server.asked[:2] == ["/first/ann-train.data", "/second/ann-train.data"]


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([404], "status 404"),
        (["huge"], "is over"),
        (["endless"], "is over"),
        (["altered"] * 3, "sha256 checksum"),
        (["cut"] * 3, "broke off"),
    ],
)
def test_a_failed_download_leaves_nothing(server, store, tmp_path, answers, message):
    server.answers = ["sound", *answers]
    with pytest.raises(DataError, match=message) as error:
        open_dataset(store, "thyroid")
    assert f"put them in {tmp_path / 'data' / 'thyroid'}" in str(error.value)
    assert len(server.asked) == 1 + len(answers)
    assert not [*(tmp_path / "data").iterdir(), *contents(store)]


def test_a_silent_server_times_out(server, store, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUTS", (1, 0.05))
    server.answers = ["silent"] * 3
    with pytest.raises(DataError, match="timed out"):
        open_dataset(store, "thyroid")


def test_a_page_is_not_kept_as_an_archive_that_has_no_checksum(server, store, tmp_path):
    with pytest.raises(DataError, match="not a whole zip"):
        open_dataset(store, "obesity")
    assert not contents(tmp_path / "data")


def test_an_unreachable_mirror_is_named_without_its_password(server, store, monkeypatch):
    monkeypatch.setenv("MASKLAB_MIRROR", f"http://me:secret@127.0.0.1:{free_port()}")
    with pytest.raises(DataError, match=r"//127\.0\.0\.1.* cannot be reached") as error:
        open_dataset(store, "thyroid")
    assert "secret" not in str(error.value)


def test_from_never_downloads_and_a_bad_data_folder_is_named(server, store, tmp_path):
    with pytest.raises(DataError, match="none of thyroid's files"):
        prepare(store, "thyroid", str(tmp_path))
    (tmp_path / "data").touch()
    with pytest.raises(DataError, match="Set MASKLAB_DATA"):
        prepare(store, "thyroid")
    assert not server.asked


@pytest.mark.parametrize("name", [n for n, d in REGISTRY.items() if isinstance(d, Downloadable)])
def test_with_downloads_off_the_error_lists_files_that_would_be_found(
    store, tmp_path, monkeypatch, name
):
    monkeypatch.setenv("MASKLAB_DATA", str(tmp_path))
    with pytest.raises(DataError, match="MASKLAB_MIRROR=off") as error:
        check_available(store, name)
    (tmp_path / name).mkdir()
    for remote in REMOTES[name]:
        assert f"/{remote.file}\n" in str(error.value)
        (tmp_path / name / remote.file).touch()
    check_available(store, name)
