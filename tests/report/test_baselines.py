from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_bsbs import ImbalancedDataModule
from lightning_bsbs.inputs.raw import RawEncoder
from lightning_bsbs.model.decision import Aim
from lightning_bsbs.model.metrics import score
from lightning_bsbs.model.verdict import Verdict
from lightning_bsbs.report.baselines import baselines


def test_the_regression_of_a_fine_tuned_run_gets_categories_one_hot():
    rng = np.random.default_rng(0)
    codes = rng.choice(6, 300, p=np.arange(3, 9) / 33)
    frame = pd.DataFrame({"kind": np.array(list("abcdef"))[codes], "x": rng.normal(size=300)})
    prepared = ImbalancedDataModule.from_arrays(frame, codes % 2, val_size=0.3, seed=0, verbose=False).prepared
    tuned = replace(prepared, schema=replace(prepared.schema, encoder=RawEncoder(prepared.schema.encoder)))
    assert score(baselines(tuned, Verdict(Aim("f1_macro")))["val"]["logistic regression"])["roc_auc"] == 1
