import json

import numpy as np
import pandas as pd
import pytest

from lightning_bsbs.errors import UsageError
from lightning_bsbs.target.target import Target


@pytest.mark.parametrize(
    ("cells", "names", "codes"),
    [
        (["Yes", "no", " YES ", "Yes", "no.", "no", None, "?"], ["no", "Yes"], [1, 0, 1, 1, 0, 0, -1, -1]),
        (["1", "1.0", "1,0", "1", "0", "NA"], [0, 1], [1, 1, 1, 1, 0, -1]),
        (["10", "2", "-1"], [-1, 2, 10], [2, 1, 0]),
        ([1.0, 0.0, None], [0.0, 1.0], [1, 0, -1]),
        ([True, False], [False, True], [1, 0]),
        (["TRUE", "FALSE"], ["FALSE", "TRUE"], [1, 0]),
        (["None", "NA", "Mild"], ["Mild", "NA", "None"], [2, 1, 0]),
        (["007", "010"], ["007", "010"], [0, 1]),
        (["1", "1,000"], ["1", "1,000"], [0, 1]),
        (["é", "e\N{COMBINING ACUTE ACCENT}", "é", "e"], ["e", "é"], [1, 1, 1, 0]),
    ],
)
def test_classes_are_sorted_and_keep_their_commonest_spelling(cells, names, codes):
    labels = Target.from_state(json.loads(json.dumps(Target.fit(pd.Series(cells)).state_dict())))
    assert repr(labels.names) == repr(names)
    assert labels.encode(pd.Series(cells)).tolist() == codes


@pytest.mark.parametrize("classes", [2, 12, 3000])
def test_integer_labels_are_their_own_indices(classes):
    y = np.random.default_rng(0).permutation(np.arange(3 * classes) % classes)
    assert (Target.fit(pd.Series(y)).encode(pd.Series(y)) == y).all()


def test_the_positive_class_is_the_rarest_unless_named():
    values = pd.Series(["bad", "good", "good"])
    assert (Target.fit(values).positive, Target.fit(values, "GOOD").positive) == (0, 1)
    assert Target.fit(pd.Series([0, 1])).positive == 1
    with pytest.raises(UsageError, match=r"--data\.positive.*'good'"):
        Target.fit(values, "god")


def test_yes_and_no_match_the_booleans_that_yaml_makes_of_them():
    labels = Target.fit(pd.Series(["No", "No", "Yes"]), positive=False)
    assert (labels.positive, labels.encode(pd.Series([True, False])).tolist()) == (0, [1, 0])


def test_an_unknown_label_is_named_with_its_line():
    with pytest.raises(UsageError, match="Line 9 has 'bird' in column 'y'"):
        Target.fit(pd.Series(["cat", "dog"])).encode(pd.Series(["cat", "bird"], [8, 9], name="y"))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["a", "A", None], "only one class"),
        ([None, None], "no labels"),
        (np.linspace(0, 1, 10), "continuous"),
        (np.arange(1000) % 50 / 10, "continuous"),
        (np.arange(100) * 7, "continuous"),
        ([f"c{row % 10_001}" for row in range(30_003)], "limit is 10,000 classes"),
        (["a", "b", "a;b"], "label_separator ';'"),
        (["['a']", "['a', 'b']"], "label_separator ','"),
    ],
)
def test_a_target_that_is_not_classes_is_refused_by_name(cells, message):
    with pytest.raises(UsageError, match=f"'y'.*{message}"):
        Target.fit(pd.Series(cells, name="y"))
