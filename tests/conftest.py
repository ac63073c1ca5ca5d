import os

import pytest
import torch
from hypothesis import settings

from masklab.cluster.connect import LOCAL
from masklab.data.sources import files, pieces
from masklab.storage import Location
from support import signal_frame, store_frame

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# No test may reach a cluster, a cloud or a store of the person running it.
for name in list(os.environ):
    if name.startswith(("AWS_", "MASKLAB_", "RAY_ADDRESS", "RAY_API_SERVER", "RAY_AUTH")):
        del os.environ[name]
os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
os.environ.update(
    LOCAL,
    HF_HUB_OFFLINE="1",
    MASKLAB_MIRROR="off",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    NO_GCE_CHECK="true",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes the slow tests that start Ray, one at a time. The other takes the rest."""
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group("ray" if item.get_closest_marker("ray") else "rest")
        )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def throwaway_home(tmp_path_factory):
    os.environ["HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture
def store(tmp_path):
    return Location(str(tmp_path / "store"))


@pytest.fixture
def dataset(store, tmp_path):
    """A small synthetic binary table named "signal"."""
    return store_frame(store, signal_frame(), tmp_path)


@pytest.fixture
def tiny_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2000)
    monkeypatch.setattr(pieces, "PIECE_CELLS", 200)


@pytest.fixture
def in_pieces(monkeypatch, tiny_pieces):
    """Every table counts as large."""
    monkeypatch.setattr(files, "LARGE_ROWS", 0)


@pytest.fixture(params=["whole", "in_pieces"])
def either_way(request):
    if request.param == "in_pieces":
        request.getfixturevalue("in_pieces")


@pytest.fixture
def masklab(capfd, store, monkeypatch):
    """Runs a command in this process, on the test's store."""
    import signal

    from masklab.cli import main
    from support import Ended

    monkeypatch.setenv("MASKLAB_STORE", store.uri)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return Ended(ending.value.code, *capfd.readouterr())

    return run
