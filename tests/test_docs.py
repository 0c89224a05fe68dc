"""Runs each page's `bash` and `python` examples in order. `sh` blocks install, download or take long."""

import json
import re
import shlex
import shutil
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lightning_bsbs import predict
from tests.columns.test_images import draw
from tests.encoders import messages
from tests.history.logs import payments
from tests.kit import ROOT, bsbs, free_port, start, table
from tests.tagged import tickets

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
OWN_TESTS = ("example.md", "deploy.md")


def blocks(page):
    return re.findall(r"^```(bash|python|yaml)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def make_files():
    for seed, name in enumerate(("churn.csv", "later.csv", "new.csv")):
        frame = table(200, seed, labels=("No", "Yes")).rename(columns={"churn": "Churn"})
        frame.assign(household=np.arange(200) // 3, joined=pd.date_range("2024-01-01", periods=200)).to_csv(
            name, index=False
        )
    log = payments(4000)
    logs = {"payments": log[:3000], "today": log[3000:3100], "grown": log[:3400], "latest": log[3400:]}
    for name, rows in logs.items():
        rows.to_csv(f"{name}.csv", index=False)
    messages().to_csv("messages.csv", index=False)
    frame, y = tickets(200)
    frame.to_csv("tickets.csv", index=False)
    frame.drop(columns="tags").assign(toxic=y[:, 0], irritant=y[:, 1]).to_csv("assays.csv", index=False)
    files = sorted(draw("photos").rglob("*.*"))
    draw("new_photos", seed=1)
    scans = pd.DataFrame(
        {"file": files, "finding": [file.parent.name for file in files], "patient": np.arange(50) // 2}
    )
    scans.to_csv("scans.csv", index=False)


def run_examples(name):
    make_files()
    names = {}
    for language, text in blocks(PAGES[name]):
        if language == "python":
            exec(text, names)
        elif language == "yaml":
            Path(text.split()[1]).write_text(text)  # its first line names the file
        else:
            for line in text.splitlines():
                program, *args = shlex.split(line, comments=True)
                short = ["--trainer.max_epochs", "2"] if args[0] == "fit" and "max_epochs" not in line else []
                assert program == "bsbs" and bsbs(*args, *short) == 0, line


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if blocks(page) and name not in OWN_TESTS])
def test_the_examples_run(name):
    run_examples(name)


def test_the_worked_example_runs_on_its_real_file(real_data, capsys):
    shutil.copy(real_data / "tables/telco_churn.csv", ".")
    run_examples("example.md")
    served = float(capsys.readouterr().out.split()[-1])
    assert served == pytest.approx(pd.read_csv("calls.csv").p_Yes[0], abs=1e-3)


def test_the_service_answers_as_predict_does_without_torch():
    run_examples("deploy.md")
    page = PAGES["deploy.md"].read_text()
    script, request = re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], re.search("-d '(.*)'", page)[1]
    without = "import sys; sys.modules.update(dict.fromkeys(['torch', 'pandas', 'onnx', 'lightning_bsbs']))\n"
    service = start("-c", without + script, port := free_port())

    def post(body):
        (connection := HTTPConnection("127.0.0.1", port, timeout=30)).request("POST", "/", body)
        return (response := connection.getresponse()).status, json.load(response)

    try:
        while service.poll() is None:
            try:
                status, [answer] = post(request)
                break
            except ConnectionRefusedError:
                time.sleep(0.1)
        assert post('[{"a": 1}]')[0] == post(request.replace("0.3", '"many"'))[0] == 400
    finally:
        service.kill()
        service.communicate()
    row = json.loads(request)[0] | {"joined": "2024-01-01"}
    ours = predict("lightning_logs/version_0/checkpoints/best.ckpt", row)
    assert status == 200 and answer["Yes"] == pytest.approx(ours.p_Yes[0], abs=1e-5)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name].read_text()):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor
