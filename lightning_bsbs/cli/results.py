"""What each command leaves behind, and says at its end."""

import json
import shlex
from math import inf
from pathlib import Path

import numpy as np
import pandas as pd
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from rich.console import Console
from rich.table import Table

from lightning_bsbs import tables
from lightning_bsbs.cli.predict import write
from lightning_bsbs.cli.run_folder import Checkpoints
from lightning_bsbs.data.parts import Part
from lightning_bsbs.model.importance import importance, lone_column
from lightning_bsbs.model.metrics import Outcome, score
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.report.baselines import baselines
from lightning_bsbs.report.console import importance_line, points_table, slices_table, summary_table
from lightning_bsbs.report.hard_rows import HardRows
from lightning_bsbs.report.points import operating_points
from lightning_bsbs.report.run_page import Section, render
from lightning_bsbs.report.slices import slice_scores
from lightning_bsbs.report.summary import summary
from lightning_bsbs.support.atomic import replacing
from lightning_bsbs.training.best import BestEpoch
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.loggers import tags_for
from lightning_bsbs.training.scoring import Scorer, scorer

SEEN = "The model was trained or tuned on these rows or their groups, so the scores say little about new ones."


class LastWords(Callback):
    """Runs on the first process once all else is done. It is a callback since that process may not be the user's."""

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if trainer.progress_bar_callback:  # left open, it would break our lines
            trainer.progress_bar_callback.teardown(trainer, pl_module, stage)
        if trainer.is_global_zero:
            self.finish(trainer, scorer(pl_module))

    def finish(self, trainer: Trainer, model: Scorer) -> None: ...


class Predictions(LastWords):
    def __init__(self, output: str, reasons: int) -> None:
        self.output, self.reasons = output, reasons

    def finish(self, trainer: Trainer, model: Scorer) -> None:
        assert model.part is not None
        write(model.predictor, iter([(model.part, model.outcomes[0])]), self.output, self.reasons)


class Results(LastWords):
    """Writes `metrics.json`, the plots and `report.html`, and prints the table, after `validate` or `test`."""

    def __init__(self, folder: Path, data: ImbalancedDataModule) -> None:
        self.folder, self.data = folder, data
        self.metrics: dict[str, float] = {}
        self.sections: dict[str, Section] = {}

    def finish(self, trainer: Trainer, model: Scorer) -> None:
        assert model.part is not None
        self.report(
            trainer, model.predictor, "test" if trainer.state.fn == "test" else "val", model.part, model.outcomes[0]
        )
        self.close(trainer, model.predictor, operating_points(model.predictor.verdict))
        print(
            *filter(None, [model.outcomes[0].shortfall]),
            f"report.html, metrics.json and the plots are in {self.folder}",
            sep="\n",
        )

    def report(self, trainer: Trainer, predictor: Predictor, split: str, part: Part, outcome: Outcome) -> None:
        from lightning_bsbs.report.figures import drawing, outcome_figures

        names, aim = predictor.labels.names, predictor.verdict.aim
        self.metrics |= {f"{split}/{name}": value for name, value in score(outcome, names).items() if name != "loss"}
        rows = "test rows" if split == "test" else "out-of-fold rows" if len(part.layout) > 1 else "validation rows"
        rows = "training rows" if part.seen else rows
        plots, slices = {}, None
        with drawing():
            for name, figure in outcome_figures(outcome, names, rows).items():
                figure.savefig(file := self.folder / f"{split}_{name}.png")
                plots[name] = file.read_bytes()
                if isinstance(trainer.logger, TensorBoardLogger):
                    with Image.open(file) as image:
                        pixels = np.asarray(image.convert("RGB"))
                    trainer.logger.experiment.add_image(
                        f"{split}/{name}", pixels, trainer.global_step, dataformats="HWC"
                    )
        notes = [SEEN] if part.seen else [] if part.tunes else predictor.drift(part)
        for note in notes:
            print(note)
        rule = "raw argmax" if aim.name == "argmax" else f"decisions for {aim}"
        scores, positive = summary(outcome, names, aim if part.tunes else None), names[outcome.positive]
        whole = part.samples.count(part.order)
        counted = f"{len(outcome.y):,} {rows}" + (f" that stand for {whole:,}" if whole > len(outcome.y) else "")
        _show(summary_table(f"{counted}, {rule}", scores, outcome, positive))
        if part.samples.carried is not None:
            slices = slice_scores(outcome, part.samples.take(part.order), names, self.data.reading)
            tables.write_table(slices, self.folder / f"{split}_slices.csv")
            _show(slices_table(slices, positive))
        self.sections[split] = Section(rows, counted, outcome, scores, plots, slices, notes)

    def close(self, trainer: Trainer, predictor: Predictor, *frames: pd.DataFrame) -> None:
        """The `frames` are those that `render` takes."""
        with replacing(self.folder / "metrics.json") as draft:
            draft.write_text(json.dumps(self.metrics, indent=2) + "\n")
        if self.sections:
            with replacing(self.folder / "report.html") as draft:
                draft.write_text(render(list(self.sections.values()), predictor.labels.names, *frames), "utf-8")
        for logger in trainer.loggers:
            logger.finalize("success")


class FitResults(Results):
    """The same for the best epoch of a fit, with the hardest rows and the next commands."""

    def __init__(self, folder: Path, data: ImbalancedDataModule, best: BestEpoch, hard_rows: HardRows) -> None:
        super().__init__(folder, data)
        self.best, self.hard_rows = best, hard_rows

    def finish(self, trainer: Trainer, model: Scorer) -> None:
        if model.will_fine_tune:
            return
        data, best, prepared = self.data, self.best, self.data.prepared
        predictor = model.to(trainer.strategy.root_device).predictor
        which = "best" if min(best.losses, default=inf) < inf else "last"
        print(f"\nThe model is that of the {which} epoch, number {best.epoch or trainer.current_epoch}.")
        for split, part in (("val", prepared.val), ("test", prepared.test)):
            if part is not None:
                self.report(trainer, predictor, split, part, outcome := predictor.assess(part, data.workers(part.rows)))
        if prepared.test is not None:
            scores = score(outcome, tags_for(trainer, predictor.labels.names))
            for logger in trainer.loggers:
                logger.log_metrics({f"test/{name}": value for name, value in scores.items()}, trainer.global_step)
        tables.write_table(hard_rows := self.hard_rows.table(), self.folder / "hard_rows.csv")
        self.close(trainer, predictor, *self.explain(predictor), hard_rows)
        if predictor.verdict.shortfall:
            print(predictor.verdict.shortfall)
        unusual = {
            "no validation part": prepared.val is None,
            "one-hot columns interpolated": data.interpolate,
            "raw probabilities": not predictor.verdict.calibrate,
        }
        if any(unusual.values()):
            print(f"Unlike the default, this run has {', '.join(name for name, holds in unusual.items() if holds)}.")
        folder = shlex.quote(str(self.folder))
        print(f"report.html, metrics.json and the likely label errors (hard_rows.csv) are in {self.folder}. Next:")
        print(f"  tensorboard --logdir {folder}")
        if isinstance(best, Checkpoints):
            source = f"--data.dataset {shlex.quote(data.dataset)}" if data.dataset else "--data.path NEW"
            own = "" if predictor.architecture()["network"] else f" --config {folder}/config.yaml"
            print(f"  bsbs predict{own} --ckpt_path {shlex.quote(str(best.best))} {source} --output predictions.csv")

    def explain(self, predictor: Predictor) -> tuple[pd.DataFrame, pd.DataFrame]:
        """What only validation rows can say. Returns the operating points and the columns' importance."""
        names, val = predictor.labels.names, self.data.prepared.val
        if val is None:
            return pd.DataFrame(), pd.DataFrame()
        section = self.sections["val"]
        predictions = val.whereabouts(val.order, names).join(predictor.spelled(section.outcome))
        tables.write_table(predictions.iloc[val.order.argsort()], self.folder / "validation.csv")
        if len(points := operating_points(predictor.verdict)):
            _show(points_table(points, names[section.outcome.positive]))
        if len(worth := importance(predictor, val)):
            tables.write_table(worth, self.folder / "importance.csv")
            section.notes += lone_column(worth, section.scores.model.get("roc_auc", 0))
            print(importance_line(worth), *section.notes, sep="\n")
        for split, outcomes in baselines(self.data.prepared, predictor.verdict).items():
            if outcomes:
                self.sections[split].baselines = outcomes
        return points, worth


def _show(table: Table) -> None:
    Console(highlight=False).print(table)
