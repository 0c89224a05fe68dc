"""Workers are processes of their own on loopback, in folders of their own."""

import shutil
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
from distributed import Client, LocalCluster

from lightning_bsbs import UsageError
from lightning_bsbs.compare import compare, workers
from tests.compare.test_compare import QUICK, run, scores
from tests.inputs.test_images import draw
from tests.kit import free_port, start

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, processes=True) as local:
        args = "-m", "distributed.cli.dask_worker", local.scheduler_address, "--no-nanny", "--no-dashboard"
        args += "--nthreads", 2, "--host", "127.0.0.1", "--memory-limit", 0
        processes = [start(*args, cwd=tmp_path_factory.mktemp("worker")) for _ in range(2)]
        try:
            local.wait_for_workers(2, timeout=120)
            yield local.scheduler_address, processes
        finally:
            for process in processes:
                process.kill()
                process.communicate()


def test_workers_on_one_host_have_seats_of_their_own(cluster):
    with Client(cluster[0], set_as_default=False) as client:
        seats = [client.submit(workers.cluster_seat, workers=[one], pure=False).result() for one in client.nthreads()]
    assert sorted(seats) == [0, 1]


def test_a_run_begun_here_ends_the_same_on_a_cluster_that_loses_a_worker(cluster):
    (address, processes), here = cluster, run(accelerator="cpu")
    shutil.copytree("out", "there")
    missing = sorted(Path("there/cells").glob("*_[12]_0.json"))
    for file in missing:
        file.unlink()

    def kill_one():
        while not any(file.exists() for file in missing):
            time.sleep(0.01)
        processes[0].kill()

    threading.Thread(target=kill_one, daemon=True).start()
    there = run("there", cluster=address, jobs=None, accelerator="cpu")
    assert len(missing) == 12 and processes[0].wait(10) < 0
    pd.testing.assert_frame_equal(scores(there), scores(here))


def test_workers_need_no_path_to_the_images(cluster):
    draw("photos")
    options = QUICK | {"model": {"net": "SmallCNN"}, "grid": {}, "folds": 2, "max_epochs": 1, "accelerator": "cpu"}
    here = compare({"path": "photos"}, "here", **options)
    there = compare({"path": "photos"}, "there", **options | {"jobs": None, "cluster": cluster[0]})
    assert there.score.tolist() == pytest.approx(here.score.tolist())


def test_an_address_without_a_scheduler_gets_one_message(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.3)
    with pytest.raises(UsageError, match="no Dask scheduler answers"):
        run(cluster=f"tcp://127.0.0.1:{free_port()}", jobs=None)
