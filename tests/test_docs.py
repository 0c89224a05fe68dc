"""Runs each page's `bash` and `python` examples in order. `sh` blocks install, download or take long."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.encoders import messages
from tests.inputs.test_images import draw
from tests.kit import ROOT, bsbs, table

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page):
    return re.findall(r"^```(bash|python|yaml)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def make_files():
    for seed, name in enumerate(("churn.csv", "later.csv", "new.csv")):
        frame = table(200, seed, labels=("No", "Yes")).rename(columns={"churn": "Churn"})
        frame.assign(household=np.arange(200) // 3, joined=pd.date_range("2024-01-01", periods=200)).to_csv(
            name, index=False
        )
    messages().to_csv("messages.csv", index=False)
    files = sorted(draw("photos").rglob("*.*"))
    draw("new_photos", seed=1)
    scans = pd.DataFrame(
        {"file": files, "finding": [file.parent.name for file in files], "patient": np.arange(50) // 2}
    )
    scans.to_csv("scans.csv", index=False)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if blocks(page)])
def test_the_examples_run(name):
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


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name].read_text()):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor
