"""The photos in a run's report."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from lightning_bsbs.columns.kinds.photo import Photo
from lightning_bsbs.columns.place import Place
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.model.explaining import RowOdds, explainer_of
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.portable.images import decode
from lightning_bsbs.read.image_files import gain_for
from lightning_bsbs.report.pages import as_url
from lightning_bsbs.target.metrics import Outcome

FLAGGED, MARKED_SIDE = 8, 240


def flagged_photos(predictor: Predictor, part: Rows, outcome: Outcome) -> list[dict[str, Any]]:
    """The likeliest of the photos that are flagged, each with the place that counts most marked in its `picture`."""
    encoder = predictor.for_new_rows().known_data.encoder if predictor.fitted else part.encoder
    photo = next((one for one in encoder.embeddings if isinstance(one, Photo) and one.transform == []), None)
    if not photo or not (explainer := explainer_of(predictor, replace(part, encoder=encoder))):
        return []
    chances, flagged = np.exp(outcome.log_probs[:, outcome.positive]), np.flatnonzero(outcome.alerts)
    found = []
    for at in flagged[np.argsort(-chances[flagged], kind="stable")[:FLAGGED]]:
        file, label = part.whereabouts(row := part.order[[at]], predictor.target).iloc[0][
            [part.table.origin.name, "label"]
        ]
        place = photo.deciding_place(file, RowOdds(explainer, photo.name, part.matrix[row[0]], outcome.positive))
        picture = thumbnail(file, MARKED_SIDE, place)
        found.append(
            {"file": file, "label": label, "probability": chances[at], "place": str(place), "picture": picture}
        )
    return found


def thumbnail(file: str, side: int = 128, place: Place | None = None) -> str:
    """A small copy of the image as a data URL, with a frame around any `place`."""
    pixels, white = decode(file, 3, side, square=False, gain=gain_for([file]))
    image = Image.fromarray((pixels * (255 / white)).clip(0, 255).astype("u1").repeat(3 // pixels.shape[2], 2))
    image.thumbnail((side, side))
    if place:
        corners = place.corners[:, ::-1] * np.subtract(image.size, 1)
        ImageDraw.Draw(image).rectangle(corners.ravel().tolist(), outline="#ff3b30", width=2)
    image.save(buffer := io.BytesIO(), "png")
    return as_url(buffer.getvalue())
