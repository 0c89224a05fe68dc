"""`bsbs check`: does the GPU path work on this machine, and how fast is it?"""

import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_bsbs.cli.parser import Parser
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.model.loading import predict
from lightning_bsbs.nets import MLP, DataSummary
from lightning_bsbs.training.callback import BSBSCallback
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.module import ImbalancedClassifier
from lightning_bsbs.training.quiet import quietly

CheckResult = tuple[bool | None, str]
"""Whether a part passed, or None where it does not apply; and what it found."""


class Plain(LightningModule):
    """The baseline for speed: a module as Lightning's own tutorial would write it."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        loss = F.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


class SyncCounter(Callback):
    """Counts the training steps in which the host had to wait for the CUDA device."""

    def __init__(self) -> None:
        self.steps = self.stalled = 0

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.recorder = warnings.catch_warnings(record=True, action="always")
        self.caught = self.recorder.__enter__()
        torch.cuda.set_sync_debug_mode("warn")

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        torch.cuda.set_sync_debug_mode("default")
        self.recorder.__exit__(None, None, None)
        self.steps += 1
        self.stalled += any("called a synchronizing" in str(warning.message) for warning in self.caught)


class Checks:
    """The parts of `bsbs check`. Each public method trains on a made-up table, and returns a `CheckResult`."""

    def __init__(self, device: str, rows: int) -> None:
        rng = np.random.default_rng(0)
        self.device, self.y = device, (rng.random(rows) < 0.1).astype(np.int64)
        self.x = (rng.normal(size=(rows, 100)) + self.y[:, None] * (np.arange(100) < 8)).astype(np.float32)

    def parity_with_the_cpu(self) -> CheckResult:
        if self.device == "cpu":
            return None, "needs a GPU"
        fits = (
            self._fit(BSBSCallback(k=0.2, noise=0.1), MLP(), accelerator=device, precision="64-true")
            for device in (self.device, "cpu")
        )
        gap = np.abs(np.subtract(*(predict(model, self.x).p_1.to_numpy() for model, _ in fits))).max()
        return gap < 1e-4, f"probabilities differ by at most {gap:.1e} in float64"

    def mixed_precision(self) -> CheckResult:
        kinds = ["32-true", "bf16-mixed", *(["16-mixed"] if self.device == "cuda" else [])]
        trainers = {kind: self._fit(BSBSCallback(), None, precision=kind, gradient_clip_val=1.0)[1] for kind in kinds}
        areas = {kind: float(trainer.callback_metrics["val/roc_auc"]) for kind, trainer in trainers.items()}
        low, high = np.quantile(list(areas.values()), [0, 1])
        return low > max(0.7, high - 0.02), "ROC AUC " + ", ".join(f"{a:.3f} in {k}" for k, a in areas.items())

    def resume(self) -> CheckResult:
        steps: list[int] = []
        counter = LambdaCallback(on_train_batch_end=lambda trainer, *_: steps.append(trainer.global_step))
        stop, net = len(self.y) // 64 + 3, MLP(dropout=0.2)
        with tempfile.TemporaryDirectory() as folder:
            saver = ModelCheckpoint(folder, "{step}", every_n_train_steps=stop, save_top_k=-1)
            whole = self._fit(BSBSCallback(noise=0.1), net, saver, enable_checkpointing=True)[0]
            resumed = self._fit(BSBSCallback(noise=0.1), net, counter, resume=f"{folder}/step={stop}.ckpt")[0]
        if steps[:1] != [stop + 1]:  # a run that starts again ends with the same weights, too
            return False, f"the run did not go on from step {stop}"
        same = all(map(torch.equal, whole.parameters(), resumed.parameters(), strict=True))
        return same, f"the weights after a stop at step {stop} are {'' if same else 'not '}the same, bit for bit"

    def no_synchronisation(self) -> CheckResult:
        if self.device == "cpu":
            return None, "needs a GPU"
        self._fit(BSBSCallback(noise=0.1), None, stalls := SyncCounter())
        # Setting up the noise copies to the device once.
        return stalls.stalled <= 1 < stalls.steps, f"{stalls.stalled} of {stalls.steps} steps waited for the device"

    def speed(self) -> CheckResult:
        def plain() -> None:
            loader = DataLoader(TensorDataset(torch.from_numpy(self.x), torch.from_numpy(self.y)), 64, shuffle=True)
            with quietly() as quiet:
                Trainer(accelerator=self.device, devices=1, max_epochs=3, **quiet).fit(
                    Plain(MLP().build(DataSummary([100], 2))), loader
                )

        ours = [partial(self._fit, net=MLP(), members=members, val_size=0) for members in (1, 13)]
        turns = [[_seconds(plain), *(_seconds(fit, BSBSCallback(k=0.2)) for fit in ours)] for _ in range(3)]
        one, each = np.median([[base / alone, 13 * base / stacked] for base, alone, stacked in turns], axis=0)
        found = f"{one:.1f}x plain Lightning for one model (least 0.5), {each:.1f}x for each of 13 members (least 2)"
        return one >= 0.5 and each >= 2, found

    def _fit(
        self,
        selection: Callback,
        net: Any,
        *callbacks: Callback,
        members: int = 5,
        val_size: float | None = None,
        resume: Any = None,
        **options: Any,
    ) -> tuple[ImbalancedClassifier, Trainer]:
        model = ImbalancedClassifier(net, members=members)
        data = ImbalancedDataModule.from_arrays(self.x, self.y, val_size=val_size, batch_size=64, seed=0, verbose=False)
        options = {"accelerator": self.device, "devices": 1, "max_epochs": 3, **options}
        with quietly() as quiet:
            trainer = Trainer(callbacks=[*callbacks, selection], **quiet | options)
            trainer.fit(model, data, ckpt_path=resume)
        return model, trainer


def main(args: list[str]) -> int:
    """Run every check, print a line for each, and return the exit status."""
    parser = Parser(prog="bsbs check", description="Check the GPU path on this machine.")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu skips the parts for a GPU.")
    parser.add_argument("--rows", type=int, default=20_000, help="The size of the made-up table.")
    config = parser.parse_args(args)
    require(config.rows >= 500, "--rows", config.rows, "at least 500")
    if config.device == "cuda" and not torch.cuda.is_available():
        raise UsageError(f"torch {torch.__version__} finds no CUDA device. `--device cpu` runs the checks on the CPU.")
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name() if config.device == 'cuda' else 'the CPU'}")
    checks, failures = Checks(config.device, config.rows), 0
    for part in ("parity_with_the_cpu", "mixed_precision", "resume", "no_synchronisation", "speed"):
        passed, found = getattr(checks, part)()
        status = "skipped" if passed is None else "ok" if passed else "FAILED"
        failures += status == "FAILED"
        print(f"{status:7} {part.replace('_', ' ')}: {found}", flush=True)
    return int(failures > 0)


def _seconds(job: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    job(*args)
    return time.perf_counter() - start
