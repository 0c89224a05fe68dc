"""Pretrained encoders of text and images. Only running one imports transformers."""

from lightning_bsbs.pretrained.backbone import Backbone, LayerHook, device_for
from lightning_bsbs.pretrained.hub import fetch

__all__ = ["Backbone", "LayerHook", "device_for", "fetch"]
