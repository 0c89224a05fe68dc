import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from lightning_bsbs import ImbalancedDataModule, UsageError
from lightning_bsbs.data import builtin
from lightning_bsbs.data.summary import summary_of

CONTENT = b"1/1/1998,0.5,2,0.\n1/2/1998,?,3,0.\n1/3/1998,1.5,4,1.\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder on a loopback server that stands in for the UCI archive."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.delenv("BSBS_DATA", raising=False)
    monkeypatch.setenv("BSBS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(builtin, "UCI", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setitem(builtin.FILES, "ozone/onehr.data", ("ozone.zip", hashlib.sha256(CONTENT).hexdigest()))
    yield tmp_path
    server.shutdown()
    server.server_close()


def publish(folder, content):
    with zipfile.ZipFile(folder / "ozone.zip", "w") as archive:
        archive.writestr("onehr.data", content)


def test_a_file_is_downloaded_once_and_again_if_the_copy_is_damaged(served):
    publish(served, CONTENT)
    assert builtin.load("ozone")["train"].x.tolist() == [[0.5, 2], [1.5, 4]]
    builtin.fetch("ozone/onehr.data").write_bytes(CONTENT[:9])
    assert builtin.fetch("ozone/onehr.data").read_bytes() == CONTENT
    (served / "ozone.zip").unlink()
    assert builtin.fetch("ozone/onehr.data").read_bytes() == CONTENT


def test_a_missing_or_altered_download_is_refused_and_not_kept(served):
    with pytest.raises(UsageError, match="BSBS_DATA"):
        builtin.load("ozone")
    publish(served, CONTENT + b"x")
    with pytest.raises(UsageError, match="SHA-256"):
        builtin.load("ozone")
    assert not list(served.rglob("*.data"))


@pytest.mark.parametrize(
    ("name", "shape", "rarest", "tested"),
    [
        ("ozone", (1848, 72), 57, 0),
        ("adult", (30162, 104), 7508, 15060),
        ("credit", (30000, 33), 6636, 0),
        ("mnist:3", (54482, 1, 28, 28), 613, 10000),
    ],
)
def test_the_papers_data_is_prepared_as_it_says(real_data, name, shape, rarest, tested):
    data = ImbalancedDataModule(dataset=name, val_size=0)
    data.setup("fit")
    x, test = data.prepared.train.matrix, data.prepared.test
    assert (x.shape, summary_of(data.prepared).counts.min(), len(test.y) if test else 0) == (shape, rarest, tested)
    if tested:
        assert (x.min(), x.max()) == (0, 1)
    else:
        np.testing.assert_allclose([x.mean(0), x.std(0) - 1], 0, atol=1e-3)
