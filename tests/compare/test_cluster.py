"""Workers are processes of their own on loopback, in folders of their own."""

import os
import shutil
import signal
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
from distributed import Client, LocalCluster

from lightning_bsbs import UsageError
from lightning_bsbs.compare import compare, workers
from tests.columns.test_images import draw
from tests.compare.test_compare import QUICK, run, scores
from tests.encoders import pictures
from tests.kit import free_port, start

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers as `dask worker` starts them: each is the daemon of a nanny."""
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, processes=True) as local:
        args = "-m", "distributed.cli.dask_worker", local.scheduler_address, "--no-dashboard"
        args += "--nthreads", 2, "--host", "127.0.0.1", "--memory-limit", 0
        folders = [tmp_path_factory.mktemp("worker") for _ in range(2)]
        processes = [start(*args, cwd=own, env={"BSBS_CACHE": str(own)}, process_group=0) for own in folders]
        try:
            local.wait_for_workers(2, timeout=120)
            yield local.scheduler_address, processes
        finally:
            for process in processes:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                process.communicate()


def test_workers_on_one_host_have_indices_of_their_own(cluster):
    with Client(cluster[0], set_as_default=False) as client:
        indices = [
            client.submit(workers.cluster_worker_index, workers=[one], pure=False).result() for one in client.nthreads()
        ]
    assert sorted(indices) == [0, 1]


def test_a_run_begun_here_ends_the_same_on_a_cluster_that_loses_a_worker(cluster):
    (address, processes), here = cluster, run(accelerator="cpu")
    shutil.copytree("out", "there")
    missing = sorted(Path("there/cells").glob("*_[12]_0.json"))
    for file in missing:
        file.unlink()

    def kill_one():
        while not any(file.exists() for file in missing):
            time.sleep(0.01)
        os.killpg(processes[0].pid, signal.SIGKILL)

    threading.Thread(target=kill_one, daemon=True).start()
    there = run("there", cluster=address, jobs=None, accelerator="cpu")
    assert len(missing) == 12 and processes[0].wait(10) < 0
    pd.testing.assert_frame_equal(scores(there), scores(here))


def test_workers_need_no_path_to_the_images_and_no_processes_to_load_them(cluster):
    data = {"path": draw("photos"), "num_workers": 1}
    options = QUICK | {"model": {"net": "SmallCNN"}, "grid": {}, "folds": 2, "max_epochs": 1, "accelerator": "cpu"}
    here = compare(data, "here", **options)
    there = compare(data, "there", **options | {"jobs": None, "cluster": cluster[0]})
    assert there.score.tolist() == pytest.approx(here.score.tolist())


def test_workers_encode_as_the_caller_settled(cluster, encoder, monkeypatch):
    """So many images get the small size here, but not in the workers, as if those had GPUs."""
    monkeypatch.setattr("lightning_bsbs.columns.kinds.photo.MOST_ON_A_CPU", 10)
    data = {"path": pictures("photos", [("blue", 20), ("red", 10)])}
    options = QUICK | {"model": {"encoder": str(encoder("vision"))}, "grid": {}, "folds": 2, "accelerator": "cpu"}
    compare(data, "here", **options)
    compare(data, "there", **options | {"jobs": None, "cluster": cluster[0]})
    pd.testing.assert_frame_equal(*(scores(pd.read_csv(f"{own}/results.csv")) for own in ("here", "there")), atol=1e-4)


def test_a_scheduler_without_the_package_gets_one_message():
    port = free_port()
    lacking = "import sys; sys.modules['lightning_bsbs'] = None; import distributed.cli.dask_scheduler as s; s.main()"
    args = "--host", "127.0.0.1", "--port", port, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    scheduler = start("-c", lacking, *args)
    try:
        Client(address := f"tcp://127.0.0.1:{port}", timeout=120, set_as_default=False).close()
        with pytest.raises(UsageError, match=r"the scheduler at .* cannot import lightning-bsbs"):
            run(cluster=address, jobs=None)
    finally:
        scheduler.kill()
        scheduler.communicate()


def test_an_address_without_a_scheduler_gets_one_message(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.3)
    with pytest.raises(UsageError, match="no Dask scheduler answers"):
        run(cluster=f"tcp://127.0.0.1:{free_port()}", jobs=None)
