"""Time to plain training's score in fine-tuning a whole text model: `python -m benchmarks.time_to_score`.

The module is that of `docs/own-module.md`. Both sides take the same steps at the same rate. Ours pays for its
starting losses too, which come from a cross-validated regression on TF-IDF.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from lightning import LightningModule, seed_everything
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

from benchmarks.activations import TEXT_ENCODER
from benchmarks.baseline import clock, default_trainer
from benchmarks.budgeted import annealed
from benchmarks.store import cell
from lightning_bsbs import BSBSCallback, BSBSSampler, log_losses

TRAIN, TEST, EPOCHS, RATE, SEEDS = 2000, 2000, 2, 1e-4, int(os.environ.get("BSBS_SEEDS", 3))


class Text(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = AutoModelForSequenceClassification.from_pretrained(TEXT_ENCODER, num_labels=2).train()

    def forward(self, batch):
        return self.net(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits

    def training_step(self, batch, batch_idx):
        return log_losses(self, F.cross_entropy(self(batch), batch["labels"], reduction="none"))

    def configure_optimizers(self):
        optimiser = torch.optim.AdamW(self.parameters(), RATE, fused=True)
        rates = torch.optim.lr_scheduler.LambdaLR(optimiser, annealed(self.trainer.estimated_stepping_batches))
        return [optimiser], [{"scheduler": rates, "interval": "step"}]


def starting_losses(texts, y):
    words = TfidfVectorizer(sublinear_tf=True).fit_transform(texts)
    return -cross_val_predict(LogisticRegression(C=30), words, y, method="predict_log_proba")[np.arange(len(y)), y]


def run(selects, seed):
    """On hate_speech, where the class of interest is that of the harmless tweets."""
    table = pd.read_csv(Path(os.environ["BSBS_DATA"], "text", "hate_speech.csv.gz")).drop_duplicates("tweet")
    table, tokenizer = table.sample(TRAIN + TEST, random_state=0), AutoTokenizer.from_pretrained(TEXT_ENCODER)
    texts, y = table["tweet"].tolist(), (table["class"] == 2).to_numpy(int)
    rows = [{**tokenizer(text, truncation=True), "label": label} for text, label in zip(texts, y.tolist(), strict=True)]
    loader = partial(DataLoader, batch_size=32, collate_fn=DataCollatorWithPadding(tokenizer))
    seed_everything(seed, verbose=False)
    model, start, train = Text(), clock(), rows[:TRAIN]
    order = {"shuffle": True}
    if selects:
        order = {"sampler": BSBSSampler(train, labels=y[:TRAIN], losses=starting_losses(texts[:TRAIN], y[:TRAIN]))}
    with default_trainer(
        max_epochs=EPOCHS, callbacks=[BSBSCallback()] * selects, enable_checkpointing=False
    ) as trainer:
        trainer.fit(model, loader(train, **order))
    seconds, test = clock() - start, sorted(rows[TRAIN:], key=lambda row: len(row["input_ids"]))
    with torch.no_grad():
        logits = torch.cat([model.eval()(batch) for batch in loader(test)])
    score = average_precision_score([row["label"] for row in test], logits.double().softmax(1)[:, 1])
    return {"seconds": seconds, "average precision": 100 * score}


if __name__ == "__main__":
    for seed in range(SEEDS):
        for name in ("plain", "self-tuning"):
            print(name, cell(f"time_to_score/{name}_{seed}", partial(run, name != "plain", seed)), flush=True)
