"""Built-in data: skewed digits that need no download, and the paper's four data sets, prepared as it does."""

import hashlib
import io
import os
import tempfile
import zipfile
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd

from lightning_bsbs.errors import UsageError, require, suggest
from lightning_bsbs.read.options import ArraySource
from lightning_bsbs.support.atomic import replacing
from lightning_bsbs.support.cache import cache_dir

UCI = "https://archive.ics.uci.edu/static/public/"
MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist/"
FILES = {  # where a file lies in the data folder: its archive, and its own SHA-256
    "ozone/onehr.data": (
        "172/ozone+level+detection.zip",
        "342aceeafccd3994b2f5ee70c80f825e5d2d11e3224a83b3cc05fd11acaa7121",
    ),
    "adult/adult.data": ("2/adult.zip", "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d"),
    "adult/adult.test": ("2/adult.zip", "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05"),
    "credit/default of credit card clients.xls": (
        "350/default+of+credit+card+clients.zip",
        "30c6be3abd8dcfd3e6096c828bad8c2f011238620f5369220bd60cfc82700933",
    ),
}
Loaded = dict[str, ArraySource]


def load(name: str) -> Loaded:
    """The data set's parts."""
    name, _, digit = name.casefold().partition(":")
    if name == "mnist":
        require(
            digit in tuple("0123456789"), "--data.dataset", f"{name}:{digit}", "mnist:0 to mnist:9 (the rare digit)"
        )
        return _mnist(int(digit))
    loaders = {"digits": _digits, "ozone": _ozone, "adult": _adult, "credit": _credit}
    if name not in loaders:
        raise UsageError(f"--data.dataset {name!r} is unknown. {suggest(name, [*loaders, 'mnist:0'])}")
    return loaders[name]()


def fetch(name: str) -> Path:
    """One of `FILES`, from `$BSBS_DATA` or else the cache, where it is downloaded on first use."""
    archive, checksum = FILES[name]
    path = _root(name) / name
    if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == checksum:
        return path
    if path.is_file() and _root(name) == Path(os.environ.get("BSBS_DATA", "")):
        raise UsageError(f"{path} is not the published file: its SHA-256 should be {checksum}.")
    try:
        with urlopen(UCI + archive, timeout=60) as response, zipfile.ZipFile(io.BytesIO(response.read())) as files:
            content = files.read(path.name)
    except (OSError, zipfile.BadZipFile, KeyError) as error:
        raise UsageError(
            f"Cannot download {UCI + archive} ({error}). Put {name} in a folder, and name that in BSBS_DATA."
        ) from error
    if hashlib.sha256(content).hexdigest() != checksum:
        raise UsageError(f"{path.name} in {UCI + archive} is not the published file: its SHA-256 should be {checksum}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(content)
    return path


def _root(name: str) -> Path:
    given = os.environ.get("BSBS_DATA")
    if given and Path(given, name).exists():
        return Path(given)
    return (cache_dir() or Path(tempfile.gettempdir(), "lightning-bsbs")) / "data"


def _digits() -> Loaded:
    """scikit-learn's handwritten digits, with class sizes that fall geometrically to a tenth."""
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    keep = np.random.default_rng(0).random(len(y)) < 0.1 ** (y / 9)
    return {"train": ArraySource(x[keep] / 16, y[keep])}


def _ozone() -> Loaded:
    table = pd.read_csv(fetch("ozone/onehr.data"), header=None, index_col=0, na_values="?").dropna().to_numpy()
    return {"train": ArraySource(table[:, :-1], table[:, -1].astype(int), scale="standard")}


def _adult() -> Loaded:
    parts = {
        split: pd.read_csv(fetch(name), header=None, skipinitialspace=True, na_values="?", comment="|").dropna()
        for split, name in (("train", "adult/adult.data"), ("test", "adult/adult.test"))
    }
    table = pd.concat(parts)
    y = table.pop(14).str.rstrip(".")
    table[[10, 11]] = np.log1p(table[[10, 11]])  # capital gain and loss
    x = pd.get_dummies(table, dtype=float)
    return {split: ArraySource(x.loc[split].to_numpy(float), y.loc[split], scale="minmax") for split in parts}


def _credit() -> Loaded:
    table = pd.read_excel(fetch("credit/default of credit card clients.xls"), header=1, index_col=0, engine="calamine")
    y = table.pop("default payment next month")
    x = pd.get_dummies(table, columns=["SEX", "EDUCATION", "MARRIAGE"], dtype=float)
    return {"train": ArraySource(x.to_numpy(float), y, scale="standard")}


def _mnist(rare: int) -> Loaded:
    from torchvision import datasets

    class Mirrored(datasets.MNIST):
        mirrors = [MNIST]  # noqa: RUF012
        raw_folder = str(_root("MNIST/raw") / "MNIST/raw")

    try:  # torchvision checks what it downloads against its own checksums
        parts = {split: Mirrored(_root("MNIST/raw"), split == "train", download=True) for split in ("train", "test")}
    except RuntimeError as error:
        raise UsageError(
            f"Cannot download MNIST ({error}). Put MNIST/raw in a folder, and name it in BSBS_DATA."
        ) from error
    arrays = {
        split: (part.data[:, None].float().div(255).numpy(), part.targets.numpy()) for split, part in parts.items()
    }
    x, y = arrays["train"]
    own = np.random.default_rng(0).permutation(np.flatnonzero(y == rare))
    keep = np.setdiff1d(np.arange(len(y)), own[len(own) // 10 :])
    return {"train": ArraySource(x[keep], y[keep]), "test": ArraySource(*arrays["test"])}
