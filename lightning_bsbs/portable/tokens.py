"""A text as the windows of tokens that a pretrained encoder reads."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np

from lightning_bsbs.portable.text import text_of


class Windows:
    """Cuts a text into windows. Where they are too many, those that are kept are spread from its start to its end.

    Args:
        tokenizer: The tokenizer, as JSON.
        prompt: What each window starts with.
        length: The most tokens in a window.
        count: The most windows.
    """

    def __init__(self, tokenizer: str, prompt: str, length: int, count: int) -> None:
        from tokenizers import Tokenizer

        self.tokenizer, self.prompt, self.length, self.count = Tokenizer.from_str(tokenizer), prompt, length, count
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        sample = self.tokenizer.encode("a")
        own = [at for at, sequence in enumerate(sample.sequence_ids) if sequence is not None]
        self.before, self.after = sample.ids[: own[0]], sample.ids[own[-1] + 1 :]
        self.repeated = self._tokens_in(prompt.rstrip())
        self.prompt_tokens = len(self.before) + self._tokens_in(prompt) if prompt else 0

    def __call__(self, cells: Sequence[Any]) -> list[np.ndarray]:
        """For each cell `[windows, length]`, filled up with -1. They come in few different shapes."""
        texts = [self.prompt + text_of(cell) for cell in cells]
        return [self._cut(one.ids) for one in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def _cut(self, ids: list[int]) -> np.ndarray:
        before, after, ids = self.before + ids[: self.repeated], self.after, ids[self.repeated :]
        room = self.length - len(before) - len(after)
        parts = np.array_split(np.array(ids, np.int64), max(1, ceil(len(ids) / room)))
        parts = [parts[at] for at in np.linspace(0, len(parts) - 1, min(len(parts), self.count)).round().astype(int)]
        length = len(before) + len(parts[0]) + len(after)
        step = 8 if length <= 64 else 32
        windows = np.full((len(parts), min(self.length, step * max(1, ceil(length / step)))), -1)
        for window, part in zip(windows, parts, strict=True):
            window[: len(before) + len(part) + len(after)] = [*before, *part, *after]
        return windows

    def _tokens_in(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False)) if text else 0
