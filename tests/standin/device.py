"""A stand-in accelerator, which computes on the CPU and refuses what CUDA refuses.

A tensor on it has no `.numpy()`, meets no CPU tensor but a scalar or an index, and takes no CPU generator. The device
has its own random stream. It shows nothing of autocast, pinned memory, NCCL, a GPU's kernels or its memory, nor of
code that asks `torch.cuda`.

Importing this file registers the device for the rest of the process, through private parts of torch. So only
`cases.py` does, which `test_standin.py` runs in a process of its own.
"""

from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from lightning.pytorch.accelerators import AcceleratorRegistry, CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy, StrategyRegistry
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
NAME = "standin"
ACROSS_DEVICES = (aten.copy_, aten._foreach_copy_)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
FACTORIES = ("empty.memory_format", "empty_strided", "arange", "arange.start", "arange.start_step", "linspace")

operations = Counter()
"""How often each operator has run on the device."""
stream = torch.Generator()


class Module(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to a GPU."""

    def manual_seed(self, seed):
        stream.manual_seed(seed)

    manual_seed_all = manual_seed

    def get_rng_state(self, device=None):
        return stream.get_state()

    def set_rng_state(self, state, device=None):
        stream.set_state(state)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


backend_registration._setup_privateuseone_for_python_backend(NAME, Module())
DEVICE = torch.device(NAME, 0)


class DeviceTensor(torch.Tensor):
    """A tensor on the device. Its values lie in the CPU tensor `memory`."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True  # so that code takes the branches that it keeps for a GPU

    def __new__(cls, memory):
        layout = {"strides": memory.stride(), "storage_offset": memory.storage_offset()}
        with torch.inference_mode(memory.is_inference()):
            tensor = cls._make_wrapper_subclass(cls, memory.shape, dtype=memory.dtype, device=DEVICE, **layout)
        tensor.memory = memory
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, *args, **kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.memory.numpy(force=True).copy()

    def tolist(self):
        return self.memory.tolist()

    def __repr__(self):
        return f"{self.memory!r} on {DEVICE}"

    def __reduce_ex__(self, protocol):
        """It comes back on the CPU, as a GPU's tensor does under `map_location`."""
        return self.memory.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = DeviceTensor(self.memory.clone())
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy


def compute(operator, *args, **kwargs):
    """Run an operator on the tensors' memory, and put its results where a GPU would."""
    if operator.overloadpacket is aten.to:  # in inference mode it arrives whole, and not as the copy that it makes
        return operator.decompose(*args, **kwargs)
    operations[operator.overloadpacket.__name__] += 1
    given = tree_leaves((args, kwargs))
    _require_one_device(operator, args, given)
    with _own_stream() if torch.Tag.nondeterministic_seeded in operator.tags else nullcontext():
        result = operator(*tree_map(_on_cpu, args), **tree_map(_on_cpu, kwargs))
    if kwargs.get("device") == torch.device("cpu"):
        return result
    changed = {id(_on_cpu(one)): one for one in given if isinstance(one, torch.Tensor)}

    def placed(value):
        if not isinstance(value, torch.Tensor):
            return value
        return changed[id(value)] if id(value) in changed else DeviceTensor(value)

    return tree_map(placed, result)


def _require_one_device(operator, args, given):
    if any(isinstance(one, torch.Generator) for one in given):
        raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu', in {operator}")
    if operator.overloadpacket in ACROSS_DEVICES:
        return
    if operator.overloadpacket in INDEXING and isinstance(args[0], DeviceTensor):
        given = args[2:]
    if any(isinstance(one, torch.Tensor) and not isinstance(one, DeviceTensor) and one.ndim for one in given):
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {DEVICE} and cpu, in {operator}")


def _on_cpu(value):
    if isinstance(value, DeviceTensor):
        return value.memory
    return torch.device("cpu") if isinstance(value, torch.device) else value


@contextmanager
def _own_stream():
    """Draw from the device's random stream, and leave the CPU's where it was."""
    cpu = torch.get_rng_state()
    torch.set_rng_state(stream.get_state())
    try:
        yield
    finally:
        stream.set_state(torch.get_rng_state())
        torch.set_rng_state(cpu)


def _copy_from(source, target, non_blocking=False):
    _on_cpu(target).copy_(_on_cpu(source))
    return target


# No argument of these is a DeviceTensor that torch would ask, so they need kernels.
kernels = torch.library.Library("aten", "IMPL")
kernels.impl("_copy_from", _copy_from, "PrivateUse1")
for factory in FACTORIES:
    packet, _, overload = factory.partition(".")
    kernels.impl(factory, partial(compute, getattr(getattr(aten, packet), overload or "default")), "PrivateUse1")


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        assert device == DEVICE


AcceleratorRegistry.register(NAME, Accelerator)
StrategyRegistry.register(NAME, SingleDeviceStrategy, device=DEVICE)
TRAINER = {"accelerator": NAME, "strategy": NAME}
"""The options that put a Trainer on the device."""
