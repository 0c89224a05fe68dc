import numpy as np
import pytest
import torch
from scipy.special import softmax

from lightning_bsbs.target.calibrator import Calibrator
from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.truth import Truth


@pytest.mark.parametrize(("right", "blend"), [(0, 0.02), (1, 0.98)])
def test_the_kind_of_member_that_held_out_rows_bear_out_gets_the_say(right, blend):
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(2, 2000, 3))
    truth = Truth.of((logits[right] + rng.gumbel(size=(2000, 3))).argmax(1))
    unfitted = Calibrator(Aim.parse("argmax"), calibrate=False, second_kind=np.array([False, True]))
    fitted = Calibrator.from_state(unfitted.fit(torch.from_numpy(logits), truth, None, None)[0].state_dict())
    expected = np.average(softmax(logits, 2), 0, [1 - blend, blend])
    np.testing.assert_allclose(fitted.log_probs(torch.from_numpy(logits)).exp(), expected)
