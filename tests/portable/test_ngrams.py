import unicodedata

import numpy as np
import scipy.sparse
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import HashingVectorizer

from lightning_bsbs.portable.ngrams import BUCKETS, count_grams


@given(st.lists(st.one_of(st.text(), st.text("ab é包👍\0"), st.text("abc ", min_size=30)), min_size=1, max_size=4))
@example([""])
@example(["", "x" * 300, " "])
def test_the_counts_are_those_of_scikit_learns_hashing_vectoriser(texts):
    plain = {"n_features": BUCKETS, "norm": None, "alternate_sign": False, "lowercase": False}
    kinds = {"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (1, 5)}
    folded = [unicodedata.normalize("NFKC", text).casefold() for text in texts]
    oracle = scipy.sparse.hstack([HashingVectorizer(**plain, **own).transform(folded) for own in kinds], "csr").tocoo()
    np.testing.assert_array_equal(count_grams(texts), [oracle.row, oracle.col, oracle.data])
