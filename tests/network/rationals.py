"""The real functions that stored numbers stand for."""

from fractions import Fraction

import numpy as np
from scipy.sparse import issparse


def exactly(matrix):
    dense = matrix.toarray() if issparse(matrix) else np.asarray(matrix, float)
    return np.vectorize(Fraction, otypes=[object])(dense)


def table(terms, bias, widths):
    """[term 0 | term 1 | ... | bias] in rationals."""
    blocks = [terms.get(k, np.zeros((len(bias), width))) for k, width in enumerate(widths)]
    return np.hstack([exactly(block) for block in (*blocks, bias[:, None])])


def assert_encloses(affine, truth, widths):
    gap = abs(table(affine.terms, affine.bias, widths) - truth)
    assert (gap <= table(affine.term_errors, affine.bias_error, widths)).all()
    assert not (affine.exact and gap.any())
