"""The names that are looked up by text lead somewhere."""

from pkgutil import resolve_name

import pytest

import steadyhand
from steadyhand import catalogue
from steadyhand.experiments.peg_touch.baselines import WHY_UNCERTIFIED


def test_each_name_of_the_stub_is_there_and_no_other():
    assert {"train", "load", "PoorResult", "CertifiedLoop"} <= set(dir(steadyhand))
    assert all(getattr(steadyhand, name).__name__ == name for name in dir(steadyhand))
    with pytest.raises(AttributeError, match="trian"):
        _ = steadyhand.trian


def test_the_catalogue_leads_to_what_it_names():
    for name, path in catalogue.TASK_CLASSES.items():
        assert resolve_name(path).__name__ == name
    for name, path in catalogue.LOOP_TASKS.items():
        task = resolve_name(path)()
        assert task.plant.name == name and type(task).__name__ in catalogue.TASK_CLASSES
    with pytest.raises(steadyhand.InputError, match="colour"):
        resolve_name(catalogue.ARM_CONFIG)("peg-maze", {"colour": 1})
    assert set(catalogue.BASELINES) == set(WHY_UNCERTIFIED)
