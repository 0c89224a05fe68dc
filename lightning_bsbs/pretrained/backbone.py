"""A frozen encoder as tensors and plain values, and running it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, fields
from functools import cached_property, partial
from threading import Lock
from typing import Any, Self
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from lightning_bsbs.errors import UsageError
from lightning_bsbs.support.torch_internals import cpu_has_bfloat16


class LayerHook:
    """Intercepts an encoder's layers, and the linear maps within them, during one run. This base changes nothing."""

    def layer(self, number: int, compute: Callable[[], Any]) -> Any:
        """The output of the layer of this `number`. Calling `compute` runs the layer."""
        return compute()

    def linear(self, name: str, x: Tensor, output: Tensor) -> Tensor:
        """What to use as the output of the linear map `name`, which made `output` of `x`."""
        return output


_HOOK: ContextVar[LayerHook] = ContextVar("hook")
_FLOAT32: ContextVar[bool] = ContextVar("float32", default=False)
_LOADED: WeakValueDictionary[tuple[str, str], Backbone] = WeakValueDictionary()
_BUILDING = Lock()


@dataclass(eq=False)
class Backbone:
    """A frozen pretrained model as tensors and plain values. Its torch module is built when it first runs."""

    name: str
    digest: str
    config: dict[str, Any]
    weights: dict[str, Tensor]
    """The weights, under their publisher's names, which later versions of transformers go on reading."""
    tokenizer: str | None
    """The tokenizer as JSON, for a model that reads text."""
    pixels: dict[str, Any] | None
    """The image processor's settings, for a model that reads images."""
    sentences: dict[str, Any] | None = None
    """The fields of its `SentenceSettings`, for a model that reads text."""
    revision: str | None = None
    """The model's commit, if it came from the hub."""

    @property
    def label(self) -> str:
        """The model's name and revision, for messages."""
        return f"{self.name} (revision {self.revision[:12]})" if self.revision else self.name

    def run(self, tower: str, hook: LayerHook, **inputs: Any) -> Any:
        """The outputs of the model's `tower`, "text" or "vision", on the device of the inputs."""
        device = next(iter(inputs.values())).device
        module, dtype = self.module(tower, device), _dtype(device)
        inputs = {k: v.to(dtype) if isinstance(v, Tensor) and v.is_floating_point() else v for k, v in inputs.items()}
        token = _HOOK.set(hook)
        # The backward pass of a CPU's fused attention is several times as slow as the plain one's.
        attention = sdpa_kernel(SDPBackend.MATH) if device.type == "cpu" and torch.is_grad_enabled() else nullcontext()
        try:
            with torch.autocast(device.type, enabled=False), attention:
                return module(**inputs)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The encoder {self.name} cannot read this {tower} input: {error}") from error
        finally:
            _HOOK.reset(token)

    def layers(self, tower: str) -> list[nn.Module]:
        """The tower's repeated layers, as a transformer has. A model without any cannot be fine-tuned."""
        return _repeated_layers(self.module(tower, torch.device("cpu")))

    def module(self, tower: str, device: torch.device) -> nn.Module:
        """The tower as a module on the device. It is built once, and then obeys the `LayerHook` of each run."""
        with _BUILDING, torch.inference_mode(False):
            if (key := (tower, device, _dtype(device))) not in self._modules:
                module = self._modules[key] = self._build(tower, _dtype(device)).to(device)
                for number, layer in enumerate(layers := _repeated_layers(module)):
                    layer.forward = partial(_through_layer, number, layer.forward)
                for name, linear in linears_in(layers).items():
                    linear.register_forward_hook(partial(_through_linear, name))
        return self._modules[key]

    def state_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    __getstate__ = state_dict

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The backbone of a `state_dict`. Columns that share an encoder get one object, so it is built once."""
        backbone = cls(**state)
        return _LOADED.setdefault((backbone.digest, backbone.label), backbone)  # type: ignore[return-value]

    @cached_property
    def _modules(self) -> dict[tuple[str, torch.device, torch.dtype], nn.Module]:
        return {}

    def _build(self, tower: str, dtype: torch.dtype) -> nn.Module:
        import transformers
        from transformers.utils import logging

        settings = _without_remote_code(self.config)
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


@contextmanager
def in_float32() -> Iterator[None]:
    """Run encoders in full precision, whatever the hardware offers. Predictions stay on the CPU."""
    token = _FLOAT32.set(True)
    try:
        yield
    finally:
        _FLOAT32.reset(token)


def device_for(accelerator: str) -> torch.device:
    """Where to predict: on a GPU, unless there is none, or the CPU is asked for, or a GPU's rounding would matter."""
    return torch.device("cuda" if accelerator != "cpu" and not _FLOAT32.get() and torch.cuda.is_available() else "cpu")


def _without_remote_code(config: Any) -> Any:
    """The config without the settings through which transformers fetches code: own classes, kernels and quantisers."""
    if not isinstance(config, dict):
        return config
    risky = ("auto_map", "implementation", "quantization", "kernel_config")
    return {key: _without_remote_code(value) for key, value in config.items() if not any(word in key for word in risky)}


def _dtype(device: torch.device) -> torch.dtype:
    """The type to compute in. bfloat16 is at least twice as fast on hardware that has it, and far slower on other."""
    quick = (
        torch.cuda.is_bf16_supported(False) if device.type == "cuda" else device.type == "cpu" and cpu_has_bfloat16()
    )
    return torch.bfloat16 if quick and not _FLOAT32.get() else torch.float32


def _repeated_layers(module: nn.Module) -> list[nn.Module]:
    """The module's largest list of layers, if they are all of one shape and hold linear maps."""
    lists = [list(own) for own in module.modules() if isinstance(own, nn.ModuleList | nn.Sequential)]
    layers = max(
        lists, key=lambda own: sum(weight.numel() for layer in own for weight in layer.parameters()), default=[]
    )
    alike = len({tuple(weight.shape for weight in layer.parameters()) for layer in layers}) == 1
    return layers if alike and linears_in(layers) else []


def linears_in(layers: Sequence[nn.Module], first: int = 0) -> dict[str, nn.Linear]:
    """The linear maps in `layers[first:]`, each named by its layer's number and its own within that."""
    return {
        f"{number}_{place}": linear
        for number, layer in list(enumerate(layers))[first:]
        for place, linear in enumerate(own for own in layer.modules() if isinstance(own, nn.Linear))
    }


def _through_layer(number: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return _HOOK.get().layer(number, partial(forward, *args, **kwargs))


def _through_linear(name: str, linear: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return _HOOK.get().linear(name, inputs[0], output)
