"""The default rule in own modules that are no plain classifiers: other losses, and a Hugging Face model."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from lightning.pytorch import Callback
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_bsbs import BSBSCallback, BSBSSampler, log_losses
from tests.kit import Mine, trainer


def focal(logits, y):
    loss = F.binary_cross_entropy_with_logits(logits[:, 0], y[:, 0], reduction="none")
    return loss * (1 - (-loss).exp()) ** 2


def multi_label(logits, y):
    return F.binary_cross_entropy_with_logits(logits, y, reduction="none").mean(1)


def dice(logits, y):
    return 1 - (2 * (logits.sigmoid() * y).sum(1) + 1) / (logits.sigmoid().sum(1) + y.sum(1) + 1)


def squared_error(values, y):
    return (values - y).square().mean(1)


class Scaled(Mine):
    def __init__(self, loss, scale):
        torch.manual_seed(0)
        super().__init__(nn.Linear(4, 6))
        self.loss, self.scale = loss, scale

    def training_step(self, batch, batch_idx):
        return log_losses(self, self.scale * self.loss(self.net(batch[0]), batch[1])) / self.scale

    def configure_optimizers(self):
        adam = torch.optim.Adam(self.parameters(), 0.1)
        falling = torch.optim.lr_scheduler.LinearLR(adam, 1, 0, self.trainer.estimated_stepping_batches)
        return [adam], [{"scheduler": falling, "interval": "step"}]


@pytest.mark.parametrize(("loss", "scale"), [(focal, 1e-6), (multi_label, 1), (dice, 100), (squared_error, 1e6)])
def test_no_loss_at_any_scale_ends_worse_than_in_plain_training(loss, scale):
    torch.manual_seed(0)
    x = torch.randn(12_000, 4)
    y = x @ torch.randn(4, 6) + 0.5 * torch.randn(12_000, 6).exp()  # skewed noise, which a bias would follow
    y = y if loss is squared_error else (y > 2).float()
    rows, held_out = TensorDataset(x[:2000], y[:2000]), []
    for callback in (BSBSCallback(k=0), BSBSCallback()):
        model, sampler = Scaled(loss, scale), BSBSSampler(rows, labels=np.zeros(2000), seed=0)
        trainer(callback, max_epochs=4).fit(model, DataLoader(rows, 40, sampler=sampler))
        held_out.append(loss(model.net(x[2000:]), y[2000:]).mean().item())
    assert held_out[1] < 1.05 * held_out[0]


def test_a_hugging_face_models_losses_find_their_rows_in_padded_dict_batches():
    class Text(Mine):
        def training_step(self, batch, batch_idx):
            logits = self.net(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits
            return log_losses(self, F.cross_entropy(logits, batch["labels"], reduction="none"))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)  # so that each row has one loss

    class Widths(Callback, set):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            self.add(batch["input_ids"].shape[1])

    words, rng = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefg"], np.random.default_rng(0)
    tokenizer = transformers.BertTokenizer({word: index for index, word in enumerate(words)})
    texts = [" ".join(rng.choice(words[5:], rng.integers(1, 12))) for _ in range(48)]
    rows = [{**tokenizer(text), "label": int("a" in text)} for text in texts]
    sizes = {"hidden_size": 12, "intermediate_size": 12, "num_hidden_layers": 1, "initializer_range": 0.5}
    config = transformers.BertConfig(
        vocab_size=len(words), hidden_dropout_prob=0, attention_probs_dropout_prob=0, **sizes
    )
    net, callback, widths = transformers.BertForSequenceClassification(config), BSBSCallback(), Widths()
    pad = transformers.DataCollatorWithPadding(tokenizer)
    loader = DataLoader(rows, 4, sampler=BSBSSampler(rows, seed=0), collate_fn=pad)
    trainer(callback, widths, max_epochs=4).fit(Text(net), loader)
    alone = [net(torch.tensor([row["input_ids"]]), labels=torch.tensor([row["label"]])).loss.item() for row in rows]
    assert len(widths) > 1 and callback.steps.schedule.last == pytest.approx(alone, abs=1e-4)
