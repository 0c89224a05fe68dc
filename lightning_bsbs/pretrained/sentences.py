"""How a text encoder makes one vector of a text, as the files of sentence-transformers say."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.pretrained.files import has_weights, read_json, read_weights

LONGEST = 2048
"""The most tokens that are read at once. Attention over more takes gigabytes."""
POOLINGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
"""Each pooling mode, with the name of its flag in older files."""
ACTIVATIONS = {kind.__name__: kind() for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid)}
E5 = re.compile(r"\be5-(small|base|large)(?!.*instruct)", re.IGNORECASE)
"""Matches the E5 models, which were trained with a prefix that none of their files holds."""


@dataclass(frozen=True)
class SentenceSettings:
    """How the token states of a text encoder become one vector for each text."""

    pooling: Sequence[str] = ("mean",)
    longest: int | None = None
    """The most tokens that the model reads at once."""
    prompt: str = ""
    pools_prompt: bool = True
    head: Sequence[dict[str, Any] | None] = ()
    """The steps after pooling: a dense layer's weight, bias and activation, or None to scale to unit length."""
    width: int | None = None
    """The length to which the vector is cut, if any."""

    @classmethod
    def read(cls, folder: Path, name: str) -> Self:
        """The settings in a model's folder. Without any, it gets the defaults of sentence-transformers."""
        config, general = read_json(folder / "config.json"), read_json(folder / "config_sentence_transformers.json")
        pooling: dict[str, Any] = {}
        head = []
        for kind, path in modules_in(folder):
            if kind == "Pooling" and (path / "config.json").is_file():
                pooling = read_json(path / "config.json")
            elif kind == "Normalize" or (kind == "Dense" and has_weights(path)):
                head.append(_dense(path, name) if kind == "Dense" else None)
            elif kind != "Transformer":
                raise UsageError(
                    f"The encoder {name} has a module {kind} in {path} that cannot be used. Those that can are "
                    "Transformer, Normalize, Pooling with its config.json, and Dense with a model.safetensors too."
                )
        prompts = {key.casefold(): prompt for key, prompt in (general.get("prompts") or {}).items()}
        prompt = prompts.get((general.get("default_prompt_name") or "classification").casefold())
        prompt = prompt or "query: " * bool(E5.search(f"{name} {config.get('_name_or_path')}"))
        modes, longest = _modes(pooling, config, name), _longest(folder, config)
        return cls(modes, longest, prompt, pooling.get("include_prompt", True), head, general.get("truncate_dim"))

    def vectors(self, states: Tensor, present: Tensor, prompt_tokens: int) -> Tensor:
        """The vectors, `[texts, width]`, of the last layer's right-padded `[texts, windows, tokens, features]`."""
        places = torch.arange(present.shape[2], device=present.device)
        last = present.sum(2, keepdim=True) - 1
        first = last.clamp(max=0 if self.pools_prompt else prompt_tokens)
        counted = present & (places >= first)

        def pooled(mode: str) -> Tensor:
            if mode == "max":
                return states.masked_fill(~counted[..., None], -torch.inf).amax((1, 2)).nan_to_num(neginf=0)
            weights = counted * {"cls": places == first, "lasttoken": places == last, "weightedmean": places + 1}.get(
                mode, True
            )
            total = weights.sum((1, 2)).clamp(min=1)[:, None]
            return (states * weights[..., None]).sum((1, 2)) / (total.sqrt() if "sqrt" in mode else total)

        x = torch.cat([pooled(mode) for mode in self.pooling], 1)
        for step in self.head:
            if step is None:
                x = F.normalize(x)
            else:
                x = ACTIVATIONS[step["activation"]](F.linear(x, step["weight"].to(x), step["bias"].to(x)))
        return x[:, : self.width]


def modules_in(folder: Path) -> list[tuple[str, Path]]:
    """The class and the folder of each step of a model of sentence-transformers."""
    return [
        (re.sub(r"^sentence_transformers\..*\.", "", module["type"]), folder / module["path"])
        for module in read_json(folder / "modules.json")
    ]


def read_tokenizer(folder: Path) -> str | None:
    """The tokenizer as JSON, with any lower-casing that the model asks for. None for a model that has none."""
    if (file := folder / "tokenizer.json").is_file():
        text = file.read_text(encoding="utf-8")
    elif any(folder.glob("vocab.*")) or any(folder.glob("*.model")):
        from transformers import AutoTokenizer

        text = AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer.to_str()
    else:
        return None
    if not read_json(folder / "sentence_bert_config.json").get("do_lower_case"):
        return text
    tokenizer = json.loads(text)
    steps = [{"type": "Lowercase"}, *filter(None, [tokenizer["normalizer"]])]
    return json.dumps(tokenizer | {"normalizer": {"type": "Sequence", "normalizers": steps}})


def _modes(pooling: dict[str, Any], config: dict[str, Any], name: str) -> list[str]:
    """The model's pooling modes. In one that reads from left to right, only the last token has seen the whole text."""
    causal = (config.get("architectures") or [""])[0].endswith("ForCausalLM") and config.get("is_causal", True)
    usual = "lasttoken" if not pooling and (causal or config.get("model_type") == "clip") else "mean"
    flagged = [mode for mode, flag in POOLINGS.items() if pooling.get(f"pooling_mode_{flag}")]
    modes = pooling.get("pooling_mode") or flagged or usual
    modes = [modes] if isinstance(modes, str) else modes
    for mode in set(modes) - POOLINGS.keys():
        raise UsageError(f"The encoder {name} pools by {mode!r}, which is none of {listed(POOLINGS)}.")
    return modes


def _longest(folder: Path, config: dict[str, Any]) -> int:
    stated = read_json(folder / "sentence_bert_config.json").get("max_seq_length")
    stated = stated or read_json(folder / "tokenizer_config.json").get("model_max_length")
    positions = config.get("text_config", config).get("max_position_embeddings") or config.get("n_positions") or -1
    positions -= 2 * (positions % 8 == 2)  # RoBERTa and its kin keep two for themselves, and so have 514 for 512
    return int(min(stated or LONGEST, positions if positions > 0 else LONGEST, LONGEST))


def _dense(folder: Path, name: str) -> dict[str, Any]:
    config, weights = read_json(folder / "config.json"), read_weights(folder)
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    ends = {config.get(f"module_{end}_name") or "sentence_embedding" for end in ("input", "output")}
    if activation not in ACTIVATIONS or config.get("use_residual") or ends != {"sentence_embedding"}:
        raise UsageError(
            f"The encoder {name} has a module Dense in {folder} that cannot be used. It must read the pooled vector, "
            f"have no residual, and end in one of {listed(ACTIVATIONS)}."
        )
    weight = weights["linear.weight"]
    return {"weight": weight, "bias": weights.get("linear.bias", torch.zeros(len(weight))), "activation": activation}
