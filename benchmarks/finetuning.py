"""Fine-tuning an encoder's last layer from a linear probe, on cached activations.

A head reads the first token only, so the layer is computed for that token alone. The result is the whole layer's.
"""

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from torch import nn


def _module(kind, weights, name):
    """The linear layer or the normalisation that is stored under `name`."""
    weight = weights[f"{name}.weight"]
    module = kind(*reversed(weight.shape))
    module.load_state_dict({"weight": weight, "bias": weights[f"{name}.bias"]})
    return module


class FirstTokenAttention(nn.Module):
    """With one query, keys and values need not be projected token by token."""

    def __init__(self, weights, names, heads):
        super().__init__()
        self.query, self.key, self.value, self.out = (_module(nn.Linear, weights, name) for name in names)
        self.heads = heads

    def forward(self, tokens):
        query = self.query(tokens[:, 0]).unflatten(1, (self.heads, -1))
        keys, values = (linear.weight.unflatten(0, (self.heads, -1)) for linear in (self.key, self.value))
        sought = (query.transpose(0, 1) @ keys).transpose(0, 1) / query.shape[2] ** 0.5
        scores = (sought @ tokens.mT).masked_fill((tokens[:, None, :, :4] == 0).all(3), -torch.inf)
        found = (scores.softmax(2) @ tokens).transpose(0, 1) @ values.mT
        return self.out(found.transpose(0, 1).flatten(1) + self.value.bias)


class TextLayer(nn.Module):
    """BERT's layer, without dropout."""

    def __init__(self, weights):
        super().__init__()
        names = [f"attention.{name}" for name in ("self.query", "self.key", "self.value", "output.dense")]
        self.attention = FirstTokenAttention(weights, names, heads=12)
        up, down = (_module(nn.Linear, weights, f"{name}.dense") for name in ("intermediate", "output"))
        self.mlp = nn.Sequential(up, nn.GELU(), down)
        self.norm1, self.norm2 = (
            _module(nn.LayerNorm, weights, f"{name}.LayerNorm") for name in ("attention.output", "output")
        )

    def forward(self, tokens):
        x = self.norm1(tokens[:, 0] + self.attention(tokens))
        return self.norm2(x + self.mlp(x))


class PhotoLayer(nn.Module):
    """DINOv2's layer. Its first normalisation stays frozen, so that no gradient is needed for each token."""

    def __init__(self, weights):
        super().__init__()
        self.attention = FirstTokenAttention(weights, [f"attention.{name}_proj" for name in "qkvo"], heads=6)
        up, down = (_module(nn.Linear, weights, f"mlp.fc{i}") for i in (1, 2))
        self.mlp = nn.Sequential(_module(nn.LayerNorm, weights, "norm2"), up, nn.GELU(), down)
        self.norm = _module(nn.LayerNorm, weights, "norm1").requires_grad_(False)
        self.scale1, self.scale2 = (nn.Parameter(weights[f"layer_scale{i}.lambda1"].clone()) for i in (1, 2))

    def forward(self, tokens):
        x = tokens[:, 0] + self.scale1 * self.attention(self.norm(tokens))
        return F.layer_norm(x + self.scale2 * self.mlp(x), x.shape[1:])


class FineTuned(nn.Module):
    """A layer and a linear head. It starts as the linear probe whose `C` is best under cross-validation.

    `losses` holds each row's out-of-fold loss, which that search gives at no further cost.
    """

    def __init__(self, layer, x, y):
        super().__init__()
        self.layer = layer
        with torch.no_grad():
            features = torch.cat([self._features(part) for part in x.split(64)])
        self.mean, self.std = features.mean(0), features.std(0).clamp(min=0.1)  # a few are constant
        features, y = ((features - self.mean) / self.std).numpy(), y.numpy()
        probes = [LogisticRegression(C=c, max_iter=200) for c in (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1)]
        chances = [cross_val_predict(probe, features, y, method="predict_proba") for probe in probes]
        best = np.argmin([log_loss(y, own) for own in chances])
        self.losses = -np.log(chances[best][np.arange(len(y)), y])
        probe = probes[best].fit(features, y)
        self.head = nn.Linear(features.shape[1], len(probe.coef_))
        self.head.load_state_dict({"weight": torch.tensor(probe.coef_), "bias": torch.tensor(probe.intercept_)})

    def forward(self, tokens):
        logits = self.head((self._features(tokens) - self.mean) / self.std)
        return F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits

    def _features(self, tokens):
        return self.layer(tokens.float())
