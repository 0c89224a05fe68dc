import pytest

from lightning_bsbs.cli.parser import Parser
from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.options import ROLES, DataOptions


def parsed(option, *values):
    parser = Parser()
    parser.add_class_arguments(DataOptions, "data")
    return parser.read([part for value in values for part in (f"--data.{option}", value)]).data[option]


@pytest.mark.parametrize("option", ["drop", "categorical", "text", "slices", "carry"])
def test_an_option_that_names_columns_adds_up(option):
    assert parsed(option, "a", "[no, 2020]", "b") == ["a", "no", "2020", "b"]


def test_carrying_all_columns_includes_the_named_ones():
    assert parsed("carry", "true", "a") is True


@pytest.mark.parametrize("option", ROLES)
def test_an_option_for_one_column_refuses_two(option):
    assert parsed(option, "a", "a") == "a"
    with pytest.raises(UsageError, match=f"{option} names one column.*'a' and 'b'"):
        parsed(option, "a", "b")
