"""The remedies in order, each with its paired difference from the baseline."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import stats

from lightning_bsbs.compare.grid import BASELINE
from lightning_bsbs.target.metrics import LOWER_IS_BETTER


def rank(results: pd.DataFrame, metric: str, against: Mapping[str, str]) -> pd.DataFrame:
    """One row for each remedy that ran on every fold, best first.

    `gain` is its mean advantage over the plain training that it is measured `against`, and `low` to `high` the 95%
    interval of that. The training parts of folds overlap, which the variance allows for as Nadeau and Bengio (2003) do.
    `clear` says that the gain stands even after allowing for the number of remedies tried.
    """
    whole = results[results.groupby("remedy").error.transform(lambda errors: (errors == "").all())]
    if whole.empty:
        return pd.DataFrame(columns=["score", "seconds", "gain", "low", "high", "clear", "against"])
    sign = -1 if metric in LOWER_IS_BETTER else 1
    by_fold = whole.pivot_table(f"test/{metric}", "remedy", "fold", sort=False)
    ranking = pd.DataFrame(
        {"score": by_fold.mean(axis=1), "seconds": whole.groupby("remedy").seconds.mean()}, by_fold.index
    )
    gains = sign * (by_fold - by_fold.reindex([against[name] for name in by_fold.index]).to_numpy())
    folds = by_fold.shape[1]
    error = np.sqrt(gains.var(axis=1) * (1 / folds + 1 / max(folds - 1, 1)))
    usual, strict = (stats.t.isf(tail, folds - 1) for tail in (0.025, min(0.025, 0.05 / max(len(ranking) - 1, 1))))
    ranking["gain"] = gains.mean(axis=1)
    ranking["low"], ranking["high"] = ranking.gain - usual * error, ranking.gain + usual * error
    ranking["clear"] = ranking.gain - strict * error > 0
    ranking["against"] = [against[name] for name in ranking.index]
    return ranking.sort_values(["gain", "score"], ascending=[False, sign < 0], kind="stable")


def verdict(ranking: pd.DataFrame, metric: str) -> list[str]:
    """What the ranking shows, in a few sentences. The first is the headline."""
    if BASELINE not in ranking.index:
        return ["There is no verdict, because the baseline failed."]
    name, best = ranking.index[0], ranking.iloc[0]
    headline = "Nothing clearly beats plain training with a tuned threshold."
    if not best.gain > 0:
        return [headline, f"No remedy has a better {metric}, which is {ranking.score[BASELINE]:.3f} with none."]
    plain = "plain training" if best.against == BASELINE else "plain training with as many networks"
    detail = f"{name} gains most in {metric}: {best.score:.3f}, against {ranking.score[best.against]:.3f} for {plain}"
    if np.isnan(best.low):
        headline, detail = "One test part gives no interval, so no remedy can be called better.", f"{detail}."
    else:
        detail += f" (a gain of {best.gain:+.3f}; 95% interval {best.low:+.3f} to {best.high:+.3f})."
    if len(clear := ranking.index[ranking.clear]):
        more = f", as do {len(clear) - 1} more" if len(clear) > 1 else ""
        headline = f"{clear[0]} clearly beats plain training with a tuned threshold{more}."
    elif best.low > 0:
        detail += " With so many remedies tried, such an interval can be luck."
    return [headline, detail, f"That score is the best of {len(ranking)}, so expect a little less on new rows."]
