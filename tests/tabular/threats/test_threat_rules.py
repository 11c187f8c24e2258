"""How a threat is stated, stored and refused."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from tabular.models.linear.threats import random_case

from saddlecast import AdversarialClassifier, AdversarialRegressor, Threat
from saddlecast._tabular.threats import attacking_rows, resolve

RULES = {"income": {"up": 50, "max": 900}, "debt": {"down": "10%", "min": 0}, "age": 2, "home": ["own", "rent"]}
FILE = """attackers = ["bad"]
[columns]
income = { up = 50, max = 900 }
debt = { down = "10 %", min = 0 }
age = 2
home = ["own", "rent"]
"""


def test_python_toml_and_json_agree(tmp_path):
    threat = Threat(RULES, attackers="bad")
    (tmp_path / "threat.toml").write_text(FILE, encoding="utf-8-sig", newline="\r\n")
    assert Threat.load(tmp_path / "threat.toml") == threat != Threat(RULES)
    assert Threat.from_json(json.loads(json.dumps(threat.to_json()))) == threat
    assert Threat(pd.Series({"a": 1.5}), np.array([1])).to_json() == Threat({"a": 1.5}, [1]).to_json()
    assert resolve(Threat.from_json(Threat({1: 2, -1: 3}).to_json()), 4).moves.keys() == {1, 3}


def test_intervals_labels_and_sentences():
    resolved = resolve(Threat(RULES, ["bad"]), ["age", "home", "debt", "income"], {1: ["free", "own", "rent"]})
    assert np.array_equal(resolved.moves[3].interval(np.array([0, 880, 950]), 2), [[0, 880, 950], [100, 900, 950]])
    assert np.array_equal(resolved.moves[2].interval(np.array([-10, 0, 10])), [[-10, 0, 9], [-10, 0, 10]])
    assert resolved.switches == {1: ("own", "rent")}
    assert resolved.sentences(2) == [
        "Only rows of the class 'bad' may change.",
        "income may rise by up to 100, but not above 900.",
        "debt may fall by up to 20%, but not below 0.",
        "age may rise or fall by up to 4.",
        "home may be switched to 'own' or 'rent'.",
    ]
    assert (
        attacking_rows([1], ["1", "0"], ["0", "1"]).tolist() == attacking_rows(["1"], [1, 0], [0, 1]).tolist() == [1, 0]
    )


@pytest.mark.parametrize(
    ("rules", "settings", "message"),
    [
        ({"hom": "any"}, {}, "'hom', which is not a column. Did you mean 'home'"),
        ({9: 1}, {}, "only 6 columns"),
        ({"w": 1, 0: 2}, {}, "two rules"),
        ({"home": ["aa"]}, {}, "not a label of 'home'. Did you mean 'a'"),
        ({"home": []}, {}, "one or more labels"),
        ({"w": 1}, {"attackers": ["badd"]}, "not a class. Did you mean 'bad'"),
        ({"w": -1}, {}, "cannot be negative"),
        ({"w": {"down": "-5%"}}, {}, "cannot be negative"),
        ({"w": {"up": "5"}}, {}, "a number, or a percentage"),
        ({"w": np.nan}, {}, "must be finite"),
        ({"w": {"up": 1, "min": 2, "max": 1}}, {}, "min, 2, above its max, 1"),
        ({"w": {"min": 0}}, {}, "needs 'up' or 'down'"),
        ({"w": {"upp": 1}}, {}, "Did you mean 'up'"),
        ({"home": 1}, {}, "that column is a category"),
        ({"w": "any"}, {}, "that column holds numbers"),
        ({"home": "a"}, {}, "'any' or a list of labels"),
        ({}, {}, "at least one column"),
        ({"w": 1}, {"norm": "l2"}, "cannot be combined with the norm 'l2'"),
        ({"w": 1}, {"exempt": ["x"]}, "leave out exempt"),
        ({"w": 1}, {"solver": "sgd"}, "needs solver='exact'"),
    ],
)
def test_bad_threat_is_named(rules, settings, message):
    X, y, _, _ = random_case(0, AdversarialClassifier)
    settings = dict(settings)
    with pytest.raises((ValueError, TypeError), match=message):
        clone(AdversarialClassifier(threat=Threat(rules, settings.pop("attackers", None)), **settings)).fit(X, y)


def test_whole_numbers_are_names_before_they_are_positions():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), columns=[2, 0, 1])
    assert AdversarialRegressor(threat=Threat({0: 1})).fit(X, X[1]).attacked_.tolist() == [False, True, False]


def test_threat_that_does_not_suit_the_task_or_the_table():
    X, y = np.eye(3), np.arange(3.0)
    for threat, message in (
        (Threat({0: 1}, ["bad"]), "regression has no classes"),
        (Threat({"age": 1}), "no column names"),
        ("threat.toml", r"Threat\.load"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            AdversarialRegressor(threat=threat).fit(X, y)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[columns]\nage = 10%", "not valid TOML"),
        ("age = 2", r"needs a table \[columns\]"),
        ('attacker = ["bad"]\n[columns]\nage = 2', "Did you mean 'attackers'"),
        ('[columns]\nage = 2\nattackers = ["bad"]', r"above \[columns\]"),
        ("[columns]\nloan.amount = 2", '"loan.amount"'),
        ("version = 3\n[columns]\nage = 2", "Upgrade"),
    ],
)
def test_bad_file_is_named(text, message, tmp_path):
    (tmp_path / "threat.toml").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=f"threat.toml.*{message}"):
        Threat.load(tmp_path / "threat.toml")


def test_a_file_may_be_typed_in_any_letter_case(tmp_path):
    text = (
        'Attackers = ["BAD"]\nMax_Changes = 2\n[Columns]\nAGE = { Up = 2, WHOLE = true }\nHome = "Any"\njob = ["Fixed"]'
    )
    (tmp_path / "threat.toml").write_text(text, encoding="utf-8")
    threat = Threat.load(tmp_path / "threat.toml")
    resolved = resolve(threat, ["age", "home", "job"], {1: ["own", "rent"], 2: ["fixed", "free"]})
    assert resolved.switches == {1: ("own", "rent"), 2: ("fixed",)}
    assert (resolved.moves[0].up.size, resolved.moves[0].whole, threat.max_changes) == (2, True, 2)
    assert attacking_rows(threat.attackers, ["good", "bad"], ["bad", "good"]).tolist() == [False, True]
    assert Threat.from_json(threat.to_json()) == threat != Threat(threat.columns, threat.attackers)
    with pytest.raises(ValueError, match="could be 'fixed' or 'FIXED'"):
        resolve(threat, ["age", "home", "job"], {1: ["own"], 2: ["fixed", "FIXED"]})


def test_whole_steps_are_not_lost_to_rounding():
    move = resolve(Threat({0: "29%"}), 1).moves[0]
    lower, upper = move.interval(np.array([100.0, 3.0, 0.0]), integers=True)
    assert (lower.tolist(), upper.tolist()) == ([71, 3, 0], [129, 3, 0])
