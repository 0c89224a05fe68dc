"""Tree baselines.

Each takes ``(x_train, y_train, x_test)`` and returns held-out probabilities for the training rows, on which a decision
rule can be tuned, and probabilities for the test rows. Columns follow ``np.unique(y_train)``.
"""

import catboost
import lightgbm
import numpy as np
import pandas as pd
from imblearn.ensemble import BalancedRandomForestClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import OneHotEncoder

Labels = pd.Series | np.ndarray
Probabilities = tuple[np.ndarray, np.ndarray]

_FOLDS = 5
_FOREST_SIZE = 500


def lightgbm_five_fits(
    x_train: pd.DataFrame, y_train: Labels, x_test: pd.DataFrame, *, seed: int = 0, n_jobs: int = 2
) -> Probabilities:
    """Five cross-fitted models, each stopped on the log loss of its own fold, and averaged."""
    classes, y = np.unique(y_train, return_inverse=True)
    x_train = with_categories(x_train)
    x_test = with_categories(x_test, like=x_train)

    def predict(model: lightgbm.Booster, x: pd.DataFrame) -> np.ndarray:
        p = np.asarray(model.predict(x, num_threads=n_jobs))
        return np.column_stack([1 - p, p]) if len(classes) == 2 else p

    held_out, test = np.zeros((len(y), len(classes))), np.zeros((len(x_test), len(classes)))
    for model, held in lightgbm_models(x_train, y, seed, n_jobs):
        held_out[held] = predict(model, x_train.iloc[held])
        test += predict(model, x_test) / _FOLDS
    return held_out, test


def lightgbm_params(classes: int, seed: int = 0, n_jobs: int = 2) -> dict:
    return {
        **({"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}),
        "learning_rate": 0.03,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "feature_fraction": 0.8,
        "lambda_l2": 1.0,
        "early_stopping_round": 50,
        "seed": seed,
        "num_threads": n_jobs,
        "verbosity": -1,
    }


def lightgbm_models(x: pd.DataFrame, y: np.ndarray, seed: int = 0, n_jobs: int = 2):
    """Each fold's model, with the rows that it has held out."""
    params = lightgbm_params(y.max() + 1, seed, n_jobs)
    for fit, held in StratifiedKFold(_FOLDS, shuffle=True, random_state=seed).split(x, y):
        train = lightgbm.Dataset(x.iloc[fit], y[fit])
        yield lightgbm.train(params, train, 2000, valid_sets=[train.create_valid(x.iloc[held], y[held])]), held


def with_categories(x: pd.DataFrame, like: pd.DataFrame | None = None) -> pd.DataFrame:
    """With its text as LightGBM's native categories, which may be those of another frame."""
    if like is None:
        return x.astype(dict.fromkeys(_categories(x), "category"))
    known = {column: like[column].cat.categories for column in _categories(like)}
    return x.assign(**{name: pd.Categorical.from_codes(own.get_indexer(x[name]), own) for name, own in known.items()})


def catboost_five_fits(
    x_train: pd.DataFrame, y_train: Labels, x_test: pd.DataFrame, *, seed: int = 0, n_jobs: int = 2
) -> Probabilities:
    """Five cross-fitted models, each stopped on the log loss of its own fold, and averaged."""
    classes, y = np.unique(y_train, return_inverse=True)
    categories = _categories(x_train)
    x_train, x_test = (x.assign(**{name: x[name].map(str) for name in categories}) for x in (x_train, x_test))
    held_out, test = np.zeros((len(y), len(classes))), np.zeros((len(x_test), len(classes)))
    for fit, held in StratifiedKFold(_FOLDS, shuffle=True, random_state=seed).split(x_train, y):
        model = catboost.CatBoostClassifier(
            iterations=2000,
            learning_rate=0.08,
            early_stopping_rounds=50,
            cat_features=categories,
            random_seed=seed,
            thread_count=n_jobs,
            allow_writing_files=False,
            verbose=False,
        )
        model.fit(x_train.iloc[fit], y[fit], eval_set=(x_train.iloc[held], y[held]))
        held_out[held] = model.predict_proba(x_train.iloc[held], thread_count=n_jobs)
        test += model.predict_proba(x_test, thread_count=n_jobs) / _FOLDS
    return held_out, test


def extra_trees(
    x_train: pd.DataFrame, y_train: Labels, x_test: pd.DataFrame, *, seed: int = 0, n_jobs: int = 2
) -> Probabilities:
    """Extra trees, on bootstrap samples so that there are out-of-bag predictions."""
    size = _FOREST_SIZE if len(x_train) < 100_000 else 100  # scikit-learn's default, where each tree is slow
    forest = ExtraTreesClassifier(size, bootstrap=True, oob_score=True, random_state=seed, n_jobs=n_jobs)
    train, test = _encode(x_train, x_test)
    forest.fit(train, np.asarray(y_train))
    return forest.oob_decision_function_, forest.predict_proba(test)


def balanced_random_forest(
    x_train: pd.DataFrame, y_train: Labels, x_test: pd.DataFrame, *, seed: int = 0, n_jobs: int = 2
) -> Probabilities:
    """Each tree sees a balanced bootstrap sample, so the probabilities refer to an even class mix."""
    forest = BalancedRandomForestClassifier(_FOREST_SIZE, random_state=seed, n_jobs=n_jobs)
    train, test = _encode(x_train, x_test)
    forest.fit(train, np.asarray(y_train))
    # The forest's own out-of-bag score needs `bootstrap=True`, which is not the published algorithm.
    votes, voters = np.zeros((len(train), len(forest.classes_))), np.zeros((len(train), 1))
    for sampler, tree in zip(forest.samplers_, forest.estimators_, strict=True):
        unseen = np.ones(len(train), dtype=bool)
        unseen[sampler.sample_indices_] = False
        votes[unseen] += tree.predict_proba(train[unseen])
        voters[unseen] += 1
    return votes / np.maximum(voters, 1), forest.predict_proba(test)


def _encode(x_train: pd.DataFrame, x_test: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), _categories(x_train)),
        remainder=SimpleImputer(strategy="median", add_indicator=True),
    )
    return encoder.fit_transform(x_train).astype(np.float32), encoder.transform(x_test).astype(np.float32)


def _categories(x: pd.DataFrame) -> list[str]:
    return [column for column in x if not pd.api.types.is_numeric_dtype(x[column])]


BASELINES = {
    "LightGBM": lightgbm_five_fits,
    "CatBoost": catboost_five_fits,
    "extra trees": extra_trees,
    "balanced random forest": balanced_random_forest,
}


def lightgbm_refitted(x, y, held, x_test, seed):
    """The test probabilities of a model on all rows, with as many trees as were best on the `held` ones."""
    params = lightgbm_params(2, seed, n_jobs=1)
    x, x_test = (own.set_axis([f"x{at}" for at in range(x.shape[1])], axis=1) for own in (x, x_test))
    train = lightgbm.Dataset(x[~held], y[~held])
    trees = lightgbm.train(params, train, 2000, valid_sets=[train.create_valid(x[held], y[held])]).best_iteration
    params.pop("early_stopping_round")
    return lightgbm.train(params, lightgbm.Dataset(x, y), trees).predict(x_test)
