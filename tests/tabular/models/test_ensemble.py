import numpy as np
import pytest

from saddlecast._tabular.models.ensemble import Tree, join

STUMP = {"left": [1, 0, 0], "right": [2, 0, 0], "threshold": [0.5, 0, 0]}


def test_scores_add_one_leaf_of_each_tree():
    number = Tree(feature=[0, -1, -1], missing_left=[True] * 3, value=[0, 1, 2], **STUMP)
    label = Tree(
        feature=[1, -2, -2], missing_left=[False] * 3, value=[0, 10, 20], categories={0: [3, 1]}, output=1, **STUMP
    )
    rows = [[0.5, 1], [np.nextafter(0.5, 1), 2], [np.nan, np.nan], [-np.inf, 3]]
    scores = join([number, label, number], [100, 200]).predict(rows)
    assert scores.tolist() == [[102, 210], [104, 220], [102, 220], [102, 210]]
    with pytest.raises(ValueError, match="2 features"):
        join([label], [0, 0]).predict([[1.0]])


def test_a_leaf_may_add_to_several_scores_and_there_may_be_no_tree():
    tree = Tree(feature=[0, -1, -1], missing_left=[True] * 3, value=[[0, 0], [1, 2], [3, 4]], **STUMP)
    assert join([tree], [0, 0]).predict([[0], [1]]).tolist() == [[1, 2], [3, 4]]
    assert join([], 7).predict([[0]]).tolist() == [[7]]
