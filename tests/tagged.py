"""Made-up rows with several labels."""

import numpy as np
import pandas as pd

NAMES = ["billing", "login", "refund", "urgent"]


def tagged(rows=500, seed=0, biases=(-1, -2.5, -4, -6), strength=3.0):
    """Features, indicators, and the true log odds. Label `j` depends on feature `j` alone."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, len(biases))).round(3)
    odds = strength * x + biases
    return x, (rng.logistic(size=x.shape) < odds).astype(np.int8), odds


def tickets(rows=500, seed=0):
    """A table with the labels joined in `tags`, and their indicators."""
    x, y, _ = tagged(rows, seed)
    frame = pd.DataFrame(x, columns=list("abcd")).assign(desk=np.where(np.arange(rows) % 3, "north", "south"))
    return frame.assign(tags=["|".join(np.compress(own, NAMES)) for own in y]), y


def ticket_log(rows=1500, seed=0):
    """Each customer keeps to labels of their own, which only their earlier rows show."""
    rng = np.random.default_rng(seed)
    who, habits = rng.integers(250, size=rows), rng.choice([0.02, 0.9], (250, 4), p=[0.7, 0.3])
    y = (rng.random((rows, 4)) < habits[who]).astype(np.int8)
    frame = pd.DataFrame({"day": np.arange(rows), "customer": [f"c{one}" for one in who], "a": rng.normal(size=rows)})
    return frame.assign(tags=["|".join(np.compress(own, NAMES)) for own in y]), y
