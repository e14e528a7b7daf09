"""Comparisons of numbers and frames."""

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

CLOSED_FORM_TOLERANCE, FIT_TOLERANCE = 1e-10, 1e-7


def to_float_array(values):
    """Reference values or a result's column as floats, with NaN for whatever is missing."""
    listed = values if isinstance(values, list | tuple | pl.Series | np.ndarray) else [values]
    return np.array([np.nan if value is None else float(value) for value in listed])


def assert_close(actual, expected, tolerance=CLOSED_FORM_TOLERANCE):
    actual, expected = to_float_array(actual), to_float_array(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_columns_close(result, expected, tolerance=CLOSED_FORM_TOLERANCE, /, *columns, **renamed):
    """Compare columns with reference values of the same name, or of another."""
    for column, key in ({name: name for name in columns} | renamed).items():
        try:
            assert_close(result[column], expected[key], tolerance)
        except AssertionError as error:
            raise AssertionError(f"{column}: {error}") from None


def assert_frames_close(actual, expected, tolerance=1e-8):
    assert_frame_equal(actual, expected, rel_tol=tolerance, abs_tol=tolerance)
