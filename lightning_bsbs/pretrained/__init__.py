"""Pretrained encoders of text and images. Only running one imports transformers."""

from lightning_bsbs.pretrained.backbone import Adapt, Backbone
from lightning_bsbs.pretrained.hub import fetch

__all__ = ["Adapt", "Backbone", "fetch"]
