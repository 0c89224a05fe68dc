import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

from tests.encoders import tiny

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets."""
    if "BSBS_DATA" not in os.environ:
        pytest.skip("BSBS_DATA does not name the folder of real data")
    return Path(os.environ["BSBS_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["BSBS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def clean_slate(monkeypatch, tmp_path):
    """Each test has its own working folder, and no seed left behind by `seed_everything`."""
    monkeypatch.chdir(tmp_path)
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """Gives the folder of a tiny encoder of "text" or "vision"."""
    return partial(tiny, tmp_path_factory.mktemp("encoders"))


@pytest.fixture(autouse=True)
def downloads(request, monkeypatch, encoder):
    """The names asked of the hub. Tiny encoders answer for it, unless the test is marked `hub`."""
    asked = []
    if not request.node.get_closest_marker("hub"):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # for other processes
        monkeypatch.setattr(
            "lightning_bsbs.pretrained.hub._snapshot",
            lambda name, say: asked.append(name) or encoder("vision" if "dino" in name else "text"),
        )
    return asked


@pytest.fixture(autouse=True)
def brief_reports(request, monkeypatch):
    """Plots and baselines take longer than a test's fit. Runs that a whole module shares have them all the same."""
    if not request.node.get_closest_marker("plots"):
        monkeypatch.setattr("lightning_bsbs.report.figures.outcome_figures", lambda *_: {})
        monkeypatch.setattr("lightning_bsbs.cli.results.baselines", lambda *_: {})
