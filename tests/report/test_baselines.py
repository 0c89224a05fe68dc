from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_bsbs import ImbalancedDataModule
from lightning_bsbs.report.baselines import baselines
from lightning_bsbs.target.calibrator import Calibrator
from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.metrics import score


def test_the_regression_of_a_fine_tuned_run_gets_categories_one_hot():
    rng = np.random.default_rng(0)
    codes = rng.choice(6, 300, p=np.arange(3, 9) / 33)
    frame = pd.DataFrame({"kind": np.array(list("abcdef"))[codes], "x": rng.normal(size=300)})
    prepared = ImbalancedDataModule.from_arrays(frame, codes % 2, val_size=0.3, seed=0, verbose=False).prepared
    tuned = replace(prepared, train=replace(prepared.train, encoder=replace(prepared.fitted.encoder, with_items=True)))
    assert score(baselines(tuned, Calibrator(Aim("f1_macro")))["val"]["logistic regression"])["roc_auc"] == 1
