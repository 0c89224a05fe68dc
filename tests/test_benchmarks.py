import pandas as pd
import pytest
import torch
import transformers

from benchmarks import finetuning
from benchmarks.budgeted import annealed
from benchmarks.convergence import peak, plateau
from benchmarks.store import cells, verdict


def test_a_cell_lasts_as_long_as_the_code_that_made_it(tmp_path, monkeypatch):
    monkeypatch.setenv("BSBS_RESULTS", "results")
    scripts, package = tmp_path / "scripts", tmp_path / "package"
    for folder in (scripts, package):
        folder.mkdir()
        (folder / "code.py").write_text("one")

    def stored(value):
        return [cells(*sources)("score", lambda: value) for sources in ([scripts, package], [scripts])]

    assert stored(1) == stored(2) == [1, 1]
    (package / "code.py").write_text("two")
    assert stored(3) == [3, 1]
    (scripts / "code.py").write_text("two")
    assert stored(4) == [4, 4]
    with pytest.raises(RuntimeError, match="changed while"):
        cells(package)("other", lambda: (package / "code.py").write_text("three"))


def test_a_difference_within_its_paired_spread_is_a_tie():
    gaps = [1, 2, 3], [-1, 1, 3], [-1, -2, -3], [0, 0], [5]
    assert [verdict(pd.Series(own)) for own in gaps] == ["win", "tie", "loss", "tie", "tie"]


def test_the_rate_warms_up_over_a_twentieth_of_the_budget_and_falls_to_zero():
    assert [annealed(200)(step) for step in (0, 9, 105, 200)] == pytest.approx([0.1, 1, 0.5, 0])


def test_the_best_rate_is_never_at_an_end_of_those_tried():
    tried = set()
    assert peak(lambda power: tried.add(power) or -abs(power - 3), 0) == 3 and {2, 4} <= tried


def test_plain_training_levels_off_after_its_last_real_gain():
    assert plateau({1: 90, 2: 90.1, 4: 91, 8: 91.2, 16: 90}) == 4 and plateau({1: 90, 2: 90.1}) == 1


@pytest.mark.parametrize("kind", ["text", "photos"])
def test_the_last_layer_for_the_first_token_alone_equals_the_whole_layer(kind):
    torch.manual_seed(0)
    tokens, sizes = torch.randn(3, 7, 24), {"hidden_size": 24, "num_hidden_layers": 1, "initializer_range": 0.3}
    if kind == "text":
        layer = transformers.BertModel(transformers.BertConfig(intermediate_size=8, **sizes)).encoder.layer[0].eval()
        found = finetuning.TextLayer(layer.state_dict())(torch.cat([tokens, torch.zeros(3, 2, 24)], 1))
        expected = layer(tokens)[:, 0]
    else:
        layer = transformers.Dinov2Model(transformers.Dinov2Config(num_attention_heads=6, **sizes)).encoder.layer[0]
        found = finetuning.PhotoLayer(layer.state_dict())(tokens)
        expected = torch.nn.functional.layer_norm(layer.eval()(tokens)[:, 0], [24])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
