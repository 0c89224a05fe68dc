"""The default recipe for tables as a scikit-learn estimator."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_list_like
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.pretrained import device_for
from lightning_bsbs.read.frames import as_frame, is_frame
from lightning_bsbs.read.lazy import refuse_lazy
from lightning_bsbs.read.options import ArraySource
from lightning_bsbs.read.table import is_sparse
from lightning_bsbs.read.text import is_prose
from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.labels import joined_labels
from lightning_bsbs.target.multilabel.target import MultiLabelTarget
from lightning_bsbs.target.target import Target
from lightning_bsbs.training.best import BestEpoch
from lightning_bsbs.training.callback import BSBSCallback
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.fit import fit
from lightning_bsbs.training.module import ImbalancedClassifier
from lightning_bsbs.training.quiet import quietly


class BSBSClassifier(ClassifierMixin, BaseEstimator):
    """What `bsbs fit` trains on a table, for scikit-learn. It prints nothing, and writes no files of its own.

    Args:
        effort: How much time to trade for quality.
        aim: What `predict` is tuned for, as in `ImbalancedClassifier`. The default, argmax, follows scikit-learn's
            contract that `predict` gives the likeliest class. On skewed data you may well want f1_macro.
        costs: A cost matrix in the order of `classes_`, for the aim "costs".
        positive: The class that an aim such as recall:0.9 is about. By default the rarest.
        mix: As in `ImbalancedDataModule`.
        resampler: As in `ImbalancedDataModule`.
        loss: As in `ImbalancedClassifier`.
        members: As in `ImbalancedClassifier`.
        k: As in `BSBSCallback`.
        max_epochs: Train this long, in place of stopping early.
        accelerator: Lightning's. By default a GPU if there is one and a pretrained encoder reads text, else the CPU.
        random_state: Seeds the split, the weights and the plans.
        encoder: As in `ImbalancedClassifier`.
        text: As in `ImbalancedDataModule`.
        time: As in `ImbalancedDataModule`.
        entity: As in `ImbalancedDataModule`. The estimator remembers the training rows as the history of new ones.
        delay: As in `ImbalancedDataModule`.

    Attributes:
        model_: The trained predictor.
        validation_: Its out-of-fold log probabilities and the rows' classes, fold after fold.
    """

    def __init__(
        self,
        effort: Literal["fast", "normal", "best"] = "normal",
        aim: str = "argmax",
        costs: Any = None,
        positive: Any = None,
        resampler: Any = None,
        loss: Any = None,
        members: int | None = None,
        k: float | None = None,
        max_epochs: int | None = None,
        accelerator: str | None = None,
        random_state: Any = None,
        mix: Any = None,
        encoder: Any = None,
        text: Any = None,
        time: str | None = None,
        entity: Any = None,
        delay: float | str | None = None,
    ) -> None:
        self.effort, self.aim, self.costs, self.positive = effort, aim, costs, positive
        self.resampler, self.loss, self.members, self.k = resampler, loss, members, k
        self.max_epochs, self.accelerator, self.random_state = max_epochs, accelerator, random_state
        self.mix, self.encoder, self.text = mix, encoder, text
        self.time, self.entity, self.delay = time, entity, delay

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on a class for each row, or on an indicator matrix of labels, in which NaN is unknown.

        `sample_weight` says how many real rows each row stands for. Rows of one group stay in one fold.
        """
        X = self._checked(_as_column(X), reset=True)
        self._columns = getattr(self, "feature_names_in_", None)  # SHAP clears that, and then passes arrays
        codes, target = self._encoded(y)
        check_consistent_length(X, codes)
        if sample_weight is not None:
            sample_weight = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
        used = self.costs is None or self.aim == "costs" or self.loss is not None
        require(used, "aim", self.aim, "'costs' where costs are given, which would otherwise change nothing")
        mix = {target.index(k, "mix"): v for k, v in self.mix.items()} if isinstance(self.mix, dict) else self.mix
        data = ImbalancedDataModule.from_arrays(
            X,
            codes,
            groups=groups,
            weights=sample_weight,
            positive=None if self.positive is None else target.index(self.positive, "positive"),
            mix=mix,
            text=self.text,
            time=self.time,
            entity=self.entity,
            delay=self.delay,
            resampler=self.resampler,
            seed=self._seed(),
            cache=False,
            verbose=False,
        )
        costs = None if self.costs is None else target.cost_matrix(self.costs).tolist()
        model = ImbalancedClassifier(
            members=self.members, loss=self.loss, aim=self.aim, costs=costs, effort=self.effort, encoder=self.encoder
        )
        accelerator = self.accelerator or (
            device_for("auto").type if self._encodes(X, model.settings.encoders) else "cpu"
        )
        with torch.random.fork_rng([] if accelerator == "cpu" else None), quietly() as options:
            options |= {"max_epochs": self.max_epochs, "accelerator": accelerator, "devices": 1}
            fit(model, data, BSBSCallback(self.k), BestEpoch(), **options)
        self.model_, val = replace(model.predictor.alone(), accelerator=self.accelerator or "auto"), data.prepared.val
        self.model_.place(data)
        self._history = data.prepared.past
        self.validation_ = val and self.model_.assess(val)
        return self

    def predict(self, X: Any, history: tuple[Any, Any] | None = None) -> np.ndarray:
        """Each row's class or indicators. With an `entity`, a `history` of `(X, y)` replaces the training rows."""
        model = self._model()
        predictions = model.target.encode(self._predict(model, X, history).prediction)
        return predictions.astype(self._indicator_type) if predictions.ndim > 1 else self.classes_[predictions]

    def predict_proba(self, X: Any, history: tuple[Any, Any] | None = None) -> np.ndarray:
        """Each row's probabilities, in the order of `classes_`. `history` is as in `predict`."""
        model = self._model()  # probabilities need no aim, and one such as top:100 would refuse few rows
        return (
            self._predict(replace(model, calibrator=replace(model.calibrator, aim=Aim("argmax"))), X, history)
            .iloc[:, 1:]
            .to_numpy(copy=True)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.classifier_tags.multi_label = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        if hasattr(self, "model_"):
            self.model_.net.cpu()  # so that the pickle opens on a machine without a GPU
        return super().__getstate__()

    def _encoded(self, y: Any) -> tuple[Any, Target]:
        """`y` as class codes or indicators, and a target that knows the `classes_`, which this sets."""
        y = y if hasattr(y, "shape") else np.asarray(y, object if _has_lists(y) else None)
        if len(y.shape) == 2 and y.shape[1] > 1:
            y = y if is_sparse(y) else np.asarray(y)
            self.classes_, self._indicator_type = np.arange(y.shape[1]), y.dtype if y.dtype.kind in "biuf" else int
            return y, MultiLabelTarget(self.classes_.tolist(), 0)
        y = column_or_1d(y, warn=True)
        if _has_lists(y):
            raise UsageError("y holds lists. Give an indicator matrix, such as MultiLabelBinarizer makes of them.")
        if y.dtype.kind == "O" and (blank := pd.isna(y)).any():
            raise UsageError(f"y has no label in row {blank.argmax()}. Leave out the rows without one.")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise UsageError("y has only one class. Training needs rows of at least two.")
        if joined := joined_labels([str(name) for name in self.classes_]):
            raise UsageError(
                f"y has several labels in one cell, such as {joined[0]!r}. Give an indicator matrix, as "
                f"y.str.get_dummies({joined[1]!r}) makes. `bsbs fit` takes --data.label_separator {joined[1]!r}."
            )
        return codes, Target(self.classes_.tolist(), 0)

    def _encodes(self, X: Any, encoders: tuple[str, ...]) -> bool:
        """Whether a pretrained encoder will read some column. Without one, a fit is done before a GPU has started."""
        needs = Needs(encoders=encoders)
        if needs.encoders or self.effort == "fast" or not isinstance(X, pd.DataFrame):
            return needs.names_encoders
        return bool(self.text) or any(is_prose(column) for _, column in X.items() if column.dtype.kind == "O")

    def _model(self) -> Predictor:
        check_is_fitted(self)
        return replace(self.model_, accelerator=self.accelerator or "auto")

    def _predict(self, model: Predictor, X: Any, history: tuple[Any, Any] | None) -> pd.DataFrame:
        earlier: Any = self._history
        if history is not None:
            require(isinstance(history, tuple) and len(history) == 2, "history", type(history), "a pair (X, y)")
            labels = history[1] if is_sparse(history[1]) else np.asarray(history[1])
            if labels.ndim == 1:
                codes = Target(self.classes_.tolist(), 0).encode(pd.Series(labels, name="y"))
                labels = np.where(codes < 0, np.nan, codes)
            earlier = ArraySource(self._rows(model, history[0]), labels)
        return model.predict(self._rows(model, X), history=earlier)

    def _rows(self, model: Predictor, X: Any) -> Any:
        """`X` in the form that the model was trained on."""
        X = _as_column(X)
        if model.fitted is None or model.fitted.encoder.reads != "table":
            return self._checked(X, reset=False)
        if is_frame(X):
            return validate_data(self, as_frame(X), reset=False, skip_check_array=True).reset_index(drop=True)
        X = validate_data(self, X, reset=False, dtype=None, ensure_all_finite=False)
        return pd.DataFrame(X, columns=self._columns).infer_objects()

    def _seed(self) -> int:
        """An integer is the seed of `bsbs fit`. NumPy's global generator is left alone."""
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        rng = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        return int(rng.randint(2**31))

    def _checked(self, X: Any, reset: bool) -> Any:
        """A DataFrame with named columns, categories or dates stays one."""
        X = as_frame(X) if is_frame(X) else X
        named = isinstance(X, pd.DataFrame) and (
            all(isinstance(column, str) for column in X.columns) or X.select_dtypes("number").shape != X.shape
        )
        X = validate_data(
            self, X, reset=reset, skip_check_array=named, accept_sparse="csr", ensure_all_finite="allow-nan"
        )
        return X.reset_index(drop=True) if named else X


def _has_lists(y: Any) -> bool:
    """Whether `y` is a sequence of lists of labels, which no matrix is."""
    if not (isinstance(y, list | tuple | np.ndarray) and len(y) and is_list_like(y[0])):
        return False
    return isinstance(y, np.ndarray) or len({len(row) for row in y if is_list_like(row)}) > 1


def _as_column(X: Any) -> Any:
    """A Series of texts, as scikit-learn's vectorisers take, is a table of one column. A lazy frame is refused."""
    refuse_lazy(X)
    return X.to_frame(X.name or "text") if isinstance(X, pd.Series) and X.dtype.kind == "O" else X
