"""The named schedules and their file."""

import math
from pathlib import Path

import pytest

from saddlecast import schedules

STORED = Path(__file__).parent / "stored/0.1.0/schedule.json"
AT_0_2_AND_8 = [
    (schedules.Linear(2, horizon=4, final=1), [2, 1.5, 1]),
    (schedules.Cosine(2, horizon=8), [2, 1 + math.sqrt(0.5), 0]),
    (schedules.Step(2, milestones=[2, 5], factor=0.5), [2, 1, 0.5]),
    (schedules.InverseTime(2, timescale=2, power=2), [2, 0.5, 0.08]),
    (schedules.Warmup(schedules.Linear(2, horizon=16), duration=4), [0, 0.875, 1]),
    (schedules.Piecewise(times=[1, 3], rates=[1, 2]), [1, 1.5, 2]),
    (schedules.PerStep(0.1), [0.1, 0.1, 0.1]),
]


@pytest.mark.parametrize(("schedule", "rates"), AT_0_2_AND_8, ids=repr)
def test_values_and_the_round_trip(schedule, rates, tmp_path):
    assert schedule([0, 2, 8]) == pytest.approx(rates)
    schedule.save(tmp_path / "schedule.json")
    assert schedules.load(tmp_path / "schedule.json") == schedule


def test_version_1_opens():
    assert schedules.load(STORED)([1, 4, 7]) == pytest.approx([0.875, 1, 0.625])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99', "Upgrade"),
        ("duration", "duraton", "Did you mean 'duration'"),
        ("}", "", "damaged"),
    ],
)
def test_other_files_are_refused(old, new, message, tmp_path):
    (tmp_path / "other.json").write_text(STORED.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(ValueError, match=message):
        schedules.load(tmp_path / "other.json")


def test_code_is_never_stored(tmp_path):
    with pytest.raises(TypeError, match="is code"):
        schedules.PerStep(lambda step: 0.1).save(tmp_path / "schedule.json")
    assert not list(tmp_path.iterdir())
