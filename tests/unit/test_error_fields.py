"""The structured fields of `InputError`."""

import pickle

import polars as pl
import pytest

import polars_dca as pdca

FRAME = pl.DataFrame({"y": [0, 1, 0, 1], "p": [0.1, 1.5, 2.5, 0.8]})


def test_an_invalid_argument_names_the_parameter_and_value(polars_engine):
    with pytest.raises(pdca.InputError, match=r"`level`.*95") as caught:
        polars_engine("roc.auc", FRAME, "y", "p", level=95)
    assert (caught.value.parameter, caught.value.value) == ("level", 95)


def test_an_invalid_column_names_an_example_and_the_row_count(polars_engine):
    with pytest.raises(pdca.InputError) as caught:
        polars_engine("calib.summary", FRAME, "y", "p")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.column, error.value, error.row_count) == ("p", 2.5, 2)
        assert str(error).endswith(error.hint)
