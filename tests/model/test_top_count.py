"""An aim such as top:100 has no meaning for fewer rows than that."""

from pathlib import Path

import pytest

from lightning_bsbs import BSBSClassifier, UsageError, load
from lightning_bsbs.model.predicting import judged
from lightning_bsbs.read.options import DataOptions
from tests.kit import QUICK, bsbs, fit, skewed, table

REFUSAL = "top:100 flags the 100 likeliest rows of a file, but this data has only"


def test_every_way_of_predicting_refuses_fewer_rows_and_names_an_aim_that_works(tmp_path, capsys):
    table(80).to_csv("few.csv", index=False)
    run = fit(tmp_path, "--data.path", "few.csv", "--data.target", "churn", "--model.aim", "top:100", *QUICK)
    model = load(checkpoint := run / "checkpoints/best.ckpt")
    with pytest.raises(UsageError, match=rf'{REFUSAL} 1\..*aiming\("top:0.01"\)'):
        model.predict(table().iloc[0])
    with pytest.raises(UsageError, match=REFUSAL):
        next(judged(model, "few.csv", DataOptions()))
    assert len(model.aiming("top:0.01").predict(table().iloc[0])) == 1
    assert (model.predict(table(101, seed=1)).prediction == "leave").sum() == 100

    args = "predict", "--ckpt_path", checkpoint, "--data.path", "few.csv"
    for more in ((), ("--trainer.devices", 1)):
        assert bsbs(*args, *more) != 0
        assert REFUSAL in capsys.readouterr().err and not Path("predictions.csv").exists()
    assert bsbs(*args, "--model.aim", "top:0.01") == 0


def test_the_estimator_still_gives_probabilities():
    x, y = skewed()
    model = BSBSClassifier("fast", "top:100", max_epochs=1).fit(x, y)
    assert model.predict_proba(x[:3]) == pytest.approx(model.predict_proba(x)[:3], abs=1e-6)
    with pytest.raises(UsageError, match=REFUSAL):
        model.predict(x[:3])
