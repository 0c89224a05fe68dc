"""Made-up logs whose rare class shows only in the history."""

import numpy as np
import pandas as pd

OPTIONS = {"target": "fraud", "time": "paid", "entity": ["card", "terminal"], "delay": "2d"}
ARGS = "--data.target", "fraud", "--data.time", "paid", "--data.entity", "[card, terminal]", "--data.delay", "2d"


def payments(rows=6000, seed=0, days=120, cards=300):
    """Fraud is five times a card's usual amount, or comes at a terminal in a bad fortnight."""
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.integers(days * 86_400, size=rows))
    card, terminal = rng.integers(cards, size=rows), rng.integers(40, size=rows)
    stolen, bad = rng.random(rows) < 0.04, rng.random((40, days // 14 + 1))[terminal, seconds // (14 * 86_400)] < 0.06
    amount = rng.lognormal(3, 1.5, cards)[card] * rng.lognormal(0, 0.15, rows) * np.where(stolen, 5, 1)
    return pd.DataFrame(
        {
            "paid": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"),
            "card": [f"C{number}" for number in card],
            "terminal": terminal,
            "amount": amount.round(2),
            "channel": rng.choice(["shop", "web"], rows),
            "fraud": np.where(stolen | bad, "yes", "no"),
        }
    )


def machines(count, seed):
    """Each has its own clock and its own level, and heats up in its last ten cycles."""
    rng, parts = np.random.default_rng(seed), []
    for machine, life in enumerate(rng.integers(40, 120, count)):
        left = np.arange(life)[::-1]
        heat = rng.normal(500, 20) + rng.normal(size=life) + 4 * (left < 10)
        parts.append(
            pd.DataFrame({"machine": 1000 * seed + machine, "cycle": life - left, "heat": heat, "fails": left < 10})
        )
    return pd.concat(parts, ignore_index=True)
