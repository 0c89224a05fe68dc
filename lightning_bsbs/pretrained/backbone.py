"""A frozen encoder as tensors and plain values, and running it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, fields
from functools import cached_property, partial
from threading import Lock
from typing import Any, Self
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from lightning_bsbs.errors import UsageError
from lightning_bsbs.support.torch_internals import cpu_has_bfloat16

Adapt = Callable[[int, Tensor], Tensor | None]
"""What to add to the output of the linear layer with this number, given its input."""
_ADAPT: ContextVar[Adapt | None] = ContextVar("adapt", default=None)
_LOADED: "WeakValueDictionary[str, Backbone]" = WeakValueDictionary()
_BUILDING = Lock()


@dataclass(eq=False)
class Backbone:
    name: str
    digest: str
    config: dict[str, Any]
    weights: dict[str, Tensor]
    """Under the names that its publisher gave them, which later versions of transformers go on reading."""
    tokenizer: str | None
    """For a model that reads text."""
    pixels: dict[str, Any] | None
    """For one that reads images, how it wants them."""

    def run(self, tower: str, adapt: Adapt | None = None, **inputs: Any) -> Any:
        """The outputs of the model's `tower`, "text" or "vision", on the device of the inputs."""
        device = next(iter(inputs.values())).device
        module, dtype = self.module(tower, device), _dtype(device)
        inputs = {k: v.to(dtype) if isinstance(v, Tensor) and v.is_floating_point() else v for k, v in inputs.items()}
        token = _ADAPT.set(adapt)
        try:
            with torch.autocast(device.type, enabled=False):
                return module(**inputs)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The encoder {self.name} cannot read this {tower} input: {error}") from error
        finally:
            _ADAPT.reset(token)

    def linears(self, tower: str) -> list[nn.Linear]:
        """The layers that `Adapt` can change, by their number."""
        return _linears(self.module(tower, torch.device("cpu")))

    def module(self, tower: str, device: torch.device) -> nn.Module:
        with _BUILDING, torch.inference_mode(False):
            if (tower, device) not in self._modules:
                module = self._modules[tower, device] = self._build(tower, _dtype(device)).to(device)
                for number, linear in enumerate(_linears(module)):
                    linear.register_forward_hook(partial(_adapted, number))
        return self._modules[tower, device]

    def state_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    __getstate__ = state_dict

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Columns that share an encoder get one object, so it is built once."""
        return _LOADED.setdefault(state["digest"], cls(**state))  # type: ignore[return-value]

    @cached_property
    def _modules(self) -> dict[tuple[str, torch.device], nn.Module]:
        return {}

    def _build(self, tower: str, dtype: torch.dtype) -> nn.Module:
        import transformers
        from transformers.utils import logging

        settings = _inert(self.config)
        kind = settings.pop("model_type", "timm_wrapper")  # timm's configs name no type
        if kind not in transformers.CONFIG_MAPPING:
            raise UsageError(f"transformers has no model of type {kind!r}, and code of {self.name}'s own is not run.")
        logging.disable_progress_bar()
        level = logging.get_verbosity()
        logging.set_verbosity_error()  # it would list the weights of the publisher's own head
        try:
            with torch.random.fork_rng(devices=[]):
                config = transformers.CONFIG_MAPPING[kind].from_dict(settings)
                architecture: Any = transformers.MODEL_MAPPING[type(config)]
                model, report = architecture.from_pretrained(
                    None, config=config, state_dict=dict(self.weights), dtype=dtype, output_loading_info=True
                )
        except (ImportError, KeyError, RuntimeError) as error:
            raise UsageError(f"The encoder {self.name} cannot be built: {str(error).strip()}") from error
        finally:
            logging.set_verbosity(level)
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise UsageError(f"The encoder {self.name} lacks {len(missing)} of its weights, such as {missing[0]}.")
        model = model.get_encoder() if config.is_encoder_decoder else getattr(model, f"{tower}_model", model)
        return model.eval().requires_grad_(False)


def _inert(config: Any) -> Any:
    """Without the settings through which transformers fetches code: own classes, kernels and quantisers."""
    if not isinstance(config, dict):
        return config
    risky = ("auto_map", "implementation", "quantization", "kernel_config")
    return {key: _inert(value) for key, value in config.items() if not any(word in key for word in risky)}


def _dtype(device: torch.device) -> torch.dtype:
    """bfloat16 is at least twice as fast on hardware that has it, and far slower on any other."""
    quick = (
        torch.cuda.is_bf16_supported(False) if device.type == "cuda" else device.type == "cpu" and cpu_has_bfloat16()
    )
    return torch.bfloat16 if quick else torch.float32


def _linears(module: nn.Module) -> list[nn.Linear]:
    layers = module.named_modules()
    return [one for name, one in layers if isinstance(one, nn.Linear) and "pooler" not in name and "head" not in name]


def _adapted(number: int, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    change = adapt(number, inputs[0]) if (adapt := _ADAPT.get()) else None
    return output if change is None else output + change
