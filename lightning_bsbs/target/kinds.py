"""Which of the two kinds a target is."""

from typing import Any

import pandas as pd

from lightning_bsbs.read.indicators import holds_label_sets
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.target.multilabel.target import MultiLabelTarget
from lightning_bsbs.target.target import Target


def fit_target(values: pd.Series | pd.DataFrame, options: DataOptions) -> Target:
    """The target of these cells: a set of labels where their form or a separator says so, and else one class a row."""
    if options.label_separator is None and not holds_label_sets(values):
        return Target.fit(values, options.positive)
    options.refuse(["mix"], "on several labels for a row, which have no class mix")
    return MultiLabelTarget.fit(values, options.positive, options.label_separator)


def stored_target(state: dict[str, Any]) -> Target:
    """The target in a checkpoint."""
    return (MultiLabelTarget if "separator" in state else Target).from_state(state)
