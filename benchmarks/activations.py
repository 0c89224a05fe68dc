"""What the last layer of a pretrained encoder is fed, for each row of hate_speech and of trashnet. Computed once."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from benchmarks.store import folder_for

TEXT_ENCODER, MOST_TOKENS = "sentence-transformers/all-MiniLM-L6-v2", 40
PHOTO_ENCODER, PIXELS = "facebook/dinov2-small", 112


def cached(name):
    """The `tokens` (`[rows, tokens, width]`, zeros for padding), the labels `y` and the last `layer`'s weights."""
    path = folder_for(Path(__file__)) / f"{name}.pt"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with torch.no_grad():
            torch.save({"text": _text, "photos": _photos}[name](Path(os.environ["BSBS_DATA"])), path)
    return torch.load(path, mmap=True)


def _text(folder):
    """The target is class 2, which is cut to 5% of the rows."""
    from transformers import AutoModel, AutoTokenizer

    table = pd.read_csv(folder / "text" / "hate_speech.csv.gz").drop_duplicates("tweet")
    common, rare = table[table["class"] != 2], table[table["class"] == 2]
    table = pd.concat([common, rare.sample(len(common) // 19, random_state=0)])
    tokenizer, model = AutoTokenizer.from_pretrained(TEXT_ENCODER), AutoModel.from_pretrained(TEXT_ENCODER)
    ids = tokenizer(table["tweet"].tolist(), truncation=True, max_length=MOST_TOKENS)["input_ids"]
    layer = model.encoder.layer.pop(-1)
    tokens = torch.zeros(len(ids), MOST_TOKENS, model.config.hidden_size, dtype=torch.bfloat16)
    lengths = torch.tensor([len(own) for own in ids])
    for length in lengths.unique():
        for rows in (lengths == length).nonzero()[:, 0].split(64):
            tokens[rows, :length] = model(torch.tensor([ids[row] for row in rows])).last_hidden_state.bfloat16()
    return {"tokens": tokens, "y": torch.tensor((table["class"] == 2).to_numpy()).long(), "layer": layer.state_dict()}


def _photos(folder):
    from transformers import AutoModel

    with zipfile.ZipFile(folder / "photos" / "trashnet.zip") as archive:
        files = sorted(name for name in archive.namelist() if name.endswith(".jpg"))
        images = np.stack([Image.open(archive.open(name)).convert("RGB").resize((PIXELS, PIXELS)) for name in files])
    pixels = (torch.from_numpy(images) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    model = AutoModel.from_pretrained(PHOTO_ENCODER)
    layer = model.encoder.layer.pop(-1)
    model.layernorm = torch.nn.Identity()
    tokens = torch.cat([model(part).last_hidden_state.bfloat16() for part in pixels.permute(0, 3, 1, 2).split(16)])
    y = np.unique([Path(name).parent.name for name in files], return_inverse=True)[1]
    return {"tokens": tokens, "y": torch.from_numpy(y), "layer": layer.state_dict()}
