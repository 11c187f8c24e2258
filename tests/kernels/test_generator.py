"""The random numbers: their distribution, their tails and their independence."""

import numpy as np
import pytest
from scipy import stats

from saddlecast._kernels import generator
from saddlecast._kernels.jit import kernel


@kernel
def _fill(source):
    generator.fill_normals(source)


def normals(seed, size, fills=1):
    source, drawn = generator.new_generator(seed, size), []
    for _ in range(fills):
        _fill(source)
        drawn.append(source.normals.copy())
    return np.array(drawn)


@pytest.fixture(scope="module")
def many():
    return normals(np.random.SeedSequence(0), 2**20, fills=48).ravel()


def test_the_words_are_those_of_xoshiro256_plus_plus():
    source = generator.new_generator(np.random.SeedSequence(3), 2 * 32 * 7)
    s, mask, expected = [int(word) for word in source.state[5::32]], 2**64 - 1, []

    def rotated(word, bits):
        return (word << bits | word >> (64 - bits)) & mask

    for _ in range(7):
        expected.append((rotated((s[0] + s[3]) & mask, 23) + s[0]) & mask)
        shifted = s[1] << 17 & mask
        s[2] ^= s[0]
        s[3] ^= s[1]
        s[1] ^= s[2]
        s[0] ^= s[3]
        s[2], s[3] = s[2] ^ shifted, rotated(s[3], 45)
    _fill(source)
    assert source.words[5::32].tolist() == expected


@pytest.mark.slow
def test_the_distribution_is_normal(many):
    some = many[: 2**22].astype(float)
    assert stats.kstest(some, "norm").pvalue > 1e-3
    assert stats.normaltest(some).pvalue > 1e-3
    assert abs(np.mean(many**2, dtype=float) - 1) < 4 * np.sqrt(2 / many.size)


@pytest.mark.parametrize("sigmas", [3, 4, 5])
@pytest.mark.parametrize("side", [1, -1])
def test_the_tails_have_their_counts(many, sigmas, side):
    assert stats.binomtest(int(np.sum(side * many > sigmas)), many.size, stats.norm.sf(sigmas)).pvalue > 1e-3


def test_the_extreme_bits_give_finite_normals_beyond_seven_sigmas():
    drawn = np.empty(4, np.float32)
    generator._transform(np.array([0, 2**31 - 1, 0, 0x1FF], np.int32), drawn)
    assert np.isfinite(drawn).all()
    assert 7.4 < np.abs(drawn).max() < 7.7


def test_streams_lanes_and_fills_are_independent():
    fills = 40_000
    first, second = (normals(seed, 64, fills).astype(float) for seed in np.random.SeedSequence(0).spawn(2))
    columns = np.hstack([first[1:], first[:-1], second[1:]])
    for values in (columns, columns**2):
        scores = np.corrcoef(values.T)[np.triu_indices(192, 1)] * np.sqrt(fills)
        assert np.abs(scores).max() < 5
        assert scores.std() == pytest.approx(1, abs=0.03)
