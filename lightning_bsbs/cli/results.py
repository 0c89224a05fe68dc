"""What each command leaves behind, and says at its end."""

import json
import shlex
from copy import copy
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from rich.console import Console
from rich.table import Table

from lightning_bsbs.cli.predict import write
from lightning_bsbs.cli.run_folder import Checkpoints
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.data.sources import sources_of
from lightning_bsbs.model.explaining import drift_notes
from lightning_bsbs.model.importance import importance, lone_column
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.model.unlabelled import is_quick, unlabelled_rows
from lightning_bsbs.read.options import READING
from lightning_bsbs.read.output import write_table
from lightning_bsbs.report.baselines import baselines
from lightning_bsbs.report.console import SUBGROUP_TABLES, importance_line, labels_table, points_table, summary_table
from lightning_bsbs.report.findings import against_baselines, below_validation, known_against_new
from lightning_bsbs.report.hard_rows import HardRows
from lightning_bsbs.report.multilabel import reporter_for
from lightning_bsbs.report.photos import flagged_photos
from lightning_bsbs.report.points import operating_points
from lightning_bsbs.report.reporter import Reporter
from lightning_bsbs.report.run_page import render
from lightning_bsbs.report.section import Section
from lightning_bsbs.report.slices import known_and_new, periods, slices, subgroup_scores
from lightning_bsbs.report.summary import summary
from lightning_bsbs.selection.rule import Shuffle
from lightning_bsbs.support.atomic import replacing
from lightning_bsbs.target.metrics import Outcome
from lightning_bsbs.training.best import BestEpoch
from lightning_bsbs.training.callback import selection_of
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.fine_tuning import will_fine_tune
from lightning_bsbs.training.loggers import tags_for
from lightning_bsbs.training.scoring import Scorer, scorer

SEEN = "The model was trained or tuned on these rows or their groups, so the scores say little about new ones."


class AfterRun(Callback):
    """A callback that calls `finish` when a command ends, on the first process, which may not be the user's."""

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if trainer.progress_bar_callback:  # left open, it would break our lines
            trainer.progress_bar_callback.teardown(trainer, pl_module, stage)
        if trainer.is_global_zero:
            self.finish(trainer, scorer(pl_module))

    def finish(self, trainer: Trainer, model: Scorer) -> None: ...


class Predictions(AfterRun):
    """Writes the output file of a `predict` that ran on a Trainer."""

    def __init__(self, output: str, reasons: int) -> None:
        self.output, self.reasons = output, reasons

    def finish(self, trainer: Trainer, model: Scorer) -> None:
        assert model.part is not None
        write(model.predictor, iter([(model.part, model.outcomes[0])]), self.output, self.reasons)


class Results(AfterRun):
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
        self.close(trainer, model.predictor, operating_points(model.predictor.calibrator))
        print(
            *filter(None, [model.outcomes[0].shortfall]),
            f"report.html, metrics.json and the plots are in {self.folder}",
            sep="\n",
        )

    def report(self, trainer: Trainer, predictor: Predictor, split: str, part: Rows, outcome: Outcome) -> None:
        """Score one split, print its table and notes, and add its section of the report."""
        names, aim, rows = predictor.target.names, predictor.calibrator.aim, _rows(split, part)
        self.record(split, outcome, names)
        reporter = reporter_for(predictor.target)
        notes = [SEEN] if part.seen else [] if part.tunes else drift_notes(predictor, part)
        for note in notes:
            print(note)
        rule = "raw argmax" if aim.name == "argmax" else f"decisions for {aim}"
        scores, positive = reporter.summary(outcome, aim if part.tunes else None), reporter.subject(outcome)
        whole = part.table.count(part.order)
        counted = f"{len(outcome.y):,} {rows}" + (f" that stand for {whole:,}" if whole > len(outcome.y) else "")
        _show(summary_table(f"{counted}, {rule}", scores, outcome, reporter.caveat(outcome)))
        if len(labels := reporter.by_label(outcome, predictor.calibrator)):
            write_table(labels, file := self.folder / f"{split}_labels.csv")
            _show(labels_table(labels, file.name))
        subgroups = self.subgroups(predictor, split, part, outcome)
        found = known_against_new(subgroups["known_and_new"], positive) if "known_and_new" in subgroups else []
        if not (part.tunes or part.seen) and (validation := self.validation(predictor, part)) is not None:
            found += below_validation(scores, validation, aim, positive)
        for note in found:
            print(note)
        section = self.sections[split] = Section(rows, counted, outcome, scores, {}, subgroups, notes + found, labels)
        section.photos = flagged_photos(predictor, part, outcome)
        section.plots = self.plots(trainer, split, section, reporter)

    def record(self, prefix: str, outcome: Outcome, names: list[Any]) -> None:
        """Add an outcome's scores to `metrics.json`."""
        self.metrics |= {f"{prefix}/{name}": value for name, value in outcome.score(names).items() if name != "loss"}

    def subgroups(self, predictor: Predictor, split: str, part: Rows, outcome: Outcome) -> dict[str, pd.DataFrame]:
        """Score, write and print each kind of subgroup that the part has."""
        names, reporter, found = predictor.target.names, reporter_for(predictor.target), {}
        both = known_and_new(outcome, predictor.fitted.record.group_column if predictor.fitted else None)
        for kind, (_, _, rows) in zip(("known", "new"), both, strict=False):
            self.record(f"{split}/{kind}", outcome.take(rows), names)
        kinds = {"known_and_new": both, "periods": periods(part), "slices": slices(part, self.data.reading)}
        for kind, subgroups in kinds.items():
            if subgroups:
                found[kind] = subgroup_scores(subgroups, outcome, part, reporter.subgroup)
                write_table(found[kind], self.folder / f"{split}_{kind}.csv")
                _show(SUBGROUP_TABLES[kind](found[kind], reporter.subject(outcome)))
        return found

    def validation(self, predictor: Predictor, part: Rows) -> pd.DataFrame | None:
        """The validation scores at the part's class mix, or None if the fit had no validation rows."""
        if "val" in self.sections:
            return self.sections["val"].scores
        if predictor.calibrator.held is None:
            return None
        held = predictor.calibrator_for(part, torch.empty(0)).held
        return held and summary(held, predictor.target.names, predictor.calibrator.aim)

    def plots(self, trainer: Trainer, split: str, section: Section, reporter: Reporter) -> dict[str, bytes]:
        """Draw a section's plots, as files and for TensorBoard."""
        from lightning_bsbs.report.figures import drawing

        plots = {}
        with drawing():
            for name, figure in reporter.figures(section).items():
                figure.savefig(file := self.folder / f"{split}_{name}.png")
                plots[name] = file.read_bytes()
                if isinstance(trainer.logger, TensorBoardLogger):
                    with Image.open(file) as image:
                        pixels = np.asarray(image.convert("RGB"))
                    trainer.logger.experiment.add_image(
                        f"{split}/{name}", pixels, trainer.global_step, dataformats="HWC"
                    )
        return plots

    def source(self, trainer: Trainer) -> str:
        """The names of the files or folders that the command read its rows from."""
        data = self.data
        own = {"validate": data.val_path, "test": data.test_path}.get(trainer.state.fn or "")
        given = [own] if own else [data.path or data.dataset, data.test_path if "test" in self.sections else None]
        return " and ".join(dict.fromkeys(Path(str(one)).absolute().name for one in given if one))

    def close(self, trainer: Trainer, predictor: Predictor, *frames: pd.DataFrame) -> None:
        """Write `metrics.json` and `report.html`, and close the loggers. The `frames` are passed to `render`."""
        with replacing(self.folder / "metrics.json") as draft:
            draft.write_text(json.dumps(self.metrics, indent=2) + "\n")
        if self.sections:
            with replacing(self.folder / "report.html") as draft:
                draft.write_text(
                    render(
                        list(self.sections.values()),
                        predictor,
                        reporter_for(predictor.target),
                        self.source(trainer),
                        *frames,
                    ),
                    "utf-8",
                )
        for logger in trainer.loggers:
            logger.finalize("success")


class FitResults(Results):
    """Writes and prints the results of a fit's best epoch, with the likely label errors and the next commands."""

    def __init__(self, folder: Path, data: ImbalancedDataModule, best: BestEpoch, hard_rows: HardRows) -> None:
        super().__init__(folder, data)
        self.best, self.hard_rows = best, hard_rows

    def finish(self, trainer: Trainer, model: Scorer) -> None:
        if will_fine_tune(model):
            return
        data, best, prepared = self.data, self.best, self.data.prepared
        predictor = model.to(trainer.strategy.root_device).predictor
        which = "best" if min(best.losses, default=inf) < inf else "last"
        print(f"\nThe model is that of the {which} epoch, number {best.epoch or trainer.current_epoch}.")
        if (selection := selection_of(model)) and not selection.named and selection.rules == [Shuffle()]:
            print("Batch selection was off, since it saves this network little. bsbs compare tries it on your data.")
        elif selection and selection.outcome:
            print(selection.outcome)
        for split, part in (("val", prepared.val), ("test", prepared.test)):
            if part is not None:
                self.report(trainer, predictor, split, part, outcome := predictor.assess(part, data.workers(part)))
        if prepared.test is not None:
            scores = predictor.target.score(outcome, tags_for(trainer, predictor.target.names))
            for logger in trainer.loggers:
                logger.log_metrics({f"test/{name}": value for name, value in scores.items()}, trainer.global_step)
        points, worth = self.explain(predictor)
        reporter = reporter_for(predictor.target)
        if reporter.has_baselines:
            self.compare(predictor)
        held = self.sections["val"].outcome if "val" in self.sections else None
        hard_rows = self.hard_rows.table(*reporter.suspects(self.hard_rows, held), worth.get("column", ()))
        write_table(hard_rows, self.folder / "hard_rows.csv")
        self.close(trainer, predictor, points, worth, hard_rows)
        if predictor.calibrator.shortfall:
            print(predictor.calibrator.shortfall)
        unusual = {
            "no validation part": prepared.val is None,
            "one-hot columns interpolated": data.interpolate,
            "raw probabilities": not predictor.calibrator.calibrate,
        }
        if any(unusual.values()):
            print(f"Unlike the default, this run has {', '.join(name for name, holds in unusual.items() if holds)}.")
        folder = shlex.quote(str(self.folder))
        own = "" if predictor.architecture()["network"] else f" --config {folder}/config.yaml"
        saved = shlex.quote(str(best.best)) if isinstance(best, Checkpoints) else None
        command = saved and f"  bsbs predict{own} --ckpt_path {saved}"
        print(f"report.html, metrics.json and the likely label errors (hard_rows.csv) are in {self.folder}. Next:")
        print(f"  tensorboard --logdir {folder}")
        if command:
            source = f"--data.dataset {shlex.quote(data.dataset)}" if data.dataset else "--data.path NEW"
            source += " --data.history EARLIER" * prepared.fitted.reads_history
            print(f"{command} {source} --output predictions.csv")
        self.rank_unlabelled(predictor, command)

    def rank_unlabelled(self, predictor: Predictor, command: str | None) -> None:
        """Write `unlabelled.csv`, if some rows have no label. Where that would take long, show the command for it."""
        train, source, options = self.data.prepared.train, sources_of(self.data).get("train"), copy(self.data)
        if not (rows := train.table.count(np.flatnonzero(train.y < 0))):
            return
        options.history = options.history or ("none" if options.entity else None)
        if is_quick(predictor, rows, train.table.count(np.arange(len(train.y)))):
            write_table(found := unlabelled_rows(predictor, source, options), self.folder / "unlabelled.csv")
            name = predictor.target.names[predictor.target.positive]
            print(f"unlabelled.csv has the {len(found):,} rows without a label, the likeliest to be {name} first.")
        elif command:
            given = {"path": source} | {name: getattr(options, name) for name in (*READING, "history", "id")}
            typed = (f"--data.{name} {shlex.quote(str(value))}" for name, value in given.items() if value is not None)
            print(f"To rank the {rows:,} rows without a label:")
            print(command, *typed, "--unlabelled true --output unlabelled.csv")

    def explain(self, predictor: Predictor) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Write `validation.csv` and `importance.csv`. Returns the operating points and the columns' importance."""
        names, val = predictor.target.names, self.data.prepared.val
        if val is None:
            return pd.DataFrame(), pd.DataFrame()
        section = self.sections["val"]
        predictions = val.whereabouts(val.order, predictor.target).join(predictor.target.spelled(section.outcome))
        write_table(predictions.iloc[val.order.argsort()], self.folder / "validation.csv")
        if len(points := operating_points(predictor.calibrator)):
            _show(points_table(points, names[section.outcome.positive]))
        if len(worth := importance(predictor, val)):
            write_table(worth, self.folder / "importance.csv")
            history = predictor.known_data.history
            made = history and worth.column[0] in history.families  # it cannot look ahead, nor be dropped
            lone = [] if made else lone_column(worth, section.scores.model.get("roc_auc", 0))
            section.notes += lone
            print(importance_line(worth), *lone, sep="\n")
        return points, worth

    def compare(self, predictor: Predictor) -> None:
        """Score the baselines, and say how the model fares against them on the test rows, or else in validation."""
        names, aim = predictor.target.names, predictor.calibrator.aim
        for split, outcomes in baselines(self.data.prepared, predictor.calibrator).items():
            if outcomes:
                self.sections[split].baselines = outcomes
        for section in list(self.sections.values())[-1:]:
            section.standing = against_baselines(section.outcome, section.baselines, aim, names)
            for line in section.standing:
                print(line)


def _rows(split: str, part: Rows) -> str:
    """What the scored rows are called."""
    if part.seen:
        return "training rows"
    if split == "test":
        return "test rows"
    if len(part.layout) == 1:
        return "validation rows"
    return "later rows" if part.table.times is not None and (part.layout[-1] < 0).all() else "out-of-fold rows"


def _show(table: Table) -> None:
    Console(highlight=False).print(table)
