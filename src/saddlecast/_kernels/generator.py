"""Random numbers for kernels: 32 interleaved xoshiro256++ streams, and a Box–Muller transform that vectorises.

Drawing normals is most of a simulation's work. They are made in single precision, with polynomials in place of the
library's logarithm, sine and cosine. The radius takes 40 random bits, so the tails reach 7.5 standard deviations.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing.templates import Signature
from numpy import float32, int32, uint64
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray

from saddlecast._core.checks import Array

from .jit import Lowering, aligned, inlined, intrinsic, kernel


def _in_squares(function: Callable[[Array], Array], reach: float, degree: int) -> tuple[np.float32, ...]:
    """An even function on [−reach, reach] as a polynomial in x², highest power first."""
    series = Chebyshev.interpolate(lambda square: function(np.sqrt(square)), degree, domain=[0, reach**2])
    return tuple(series.convert(kind=Polynomial).coef[::-1].astype(float32))


_LANES = 32
_WIDTH = 8  # Tuned: the state of this many lanes fills half of AVX2's registers.
_ROOT_HALF = int(float32(math.sqrt(0.5)).view(int32))
# Each of these is good to about single precision.
_LOG = _in_squares(lambda s: -4 * np.arctanh(s) / s, 0.1716, 2)
_SINE = _in_squares(lambda x: np.sin(x) / x, math.pi / 2, 4)
_COSINE = _in_squares(np.cos, math.pi / 2, 4)


class Generator(NamedTuple):
    """The streams' state, and space for their latest output."""

    state: NDArray[np.uint64]  # The first word of every lane, then the second, and so on.
    words: NDArray[np.uint64]
    halves: NDArray[np.int32]  # The same memory as `words`.
    normals: NDArray[np.float32]


def new_generator(seed: np.random.SeedSequence, size: int) -> Generator:
    """A generator that makes at least `size` normals at a time."""
    pairs = _LANES * max(math.ceil(size / 2 / _LANES), 1)
    words = aligned(np.zeros(pairs, uint64))
    generator = Generator(
        state=aligned(np.zeros(4 * _LANES, uint64)),
        words=words,
        halves=words.view(int32),
        normals=aligned(np.zeros(2 * pairs, float32)),
    )
    reseed(generator, seed)
    return generator


def reseed(generator: Generator, seed: np.random.SeedSequence) -> None:
    generator.state[:] = seed.generate_state(generator.state.size, uint64)


@inlined
def uniform(generator: Generator) -> float:
    """One draw from [0, 1)."""
    _xoshiro(generator.state, generator.words, 0, 1, 1)
    return (generator.words[0] >> uint64(11)) * 2.0**-53


@inlined
def fill_normals(generator: Generator) -> None:
    """Replace all of the generator's normals."""
    for first in range(0, _LANES, _WIDTH):
        _xoshiro(generator.state, generator.words, first, _WIDTH, generator.words.size // _LANES)
    _transform(generator.halves, generator.normals)


@kernel
def _transform(halves: NDArray[np.int32], normals: NDArray[np.float32]) -> None:
    """Two normals from two half-words: 40 bits give the radius, 23 an angle within ±π/2, and one the side.

    The processor overlaps the turns of a short loop, so three of them are much faster than one long one.
    """
    pairs = halves.size // 2
    for k in range(pairs):  # 2³¹·u, for a uniform u
        fraction = float32(int32(2 * (halves[uint64(pairs + k)] & 0x1FF) + 1)) * float32(2.0**-10)
        normals[k] = float32(int32(halves[k] & 0x7FFFFFFF)) + fraction
    for k in range(pairs):
        normals[k] = _squared_radius(normals[k])
    for k in range(pairs):
        radius = np.copysign(np.sqrt(normals[k]), int32(halves[k]).view(float32))
        angle = float32(int32((halves[uint64(pairs + k)] & -0x200) | 0x100)) * float32(math.pi * 2.0**-32)
        normals[uint64(pairs + k)] = radius * angle * _polynomial(_SINE, angle * angle)
        normals[k] = radius * _polynomial(_COSINE, angle * angle)


@inlined
def _squared_radius(scaled: np.float32) -> np.float32:
    """−2·log u, from 2³¹·u. With u as a power of two times a factor m near 1, log m = 2·artanh((m − 1)/(m + 1))."""
    bits = int32(float32(scaled).view(int32) - _ROOT_HALF - (31 << 23))
    factor = int32((bits & 0x7FFFFF) + _ROOT_HALF).view(float32)
    s = (factor - float32(1)) / (factor + float32(1))
    return s * _polynomial(_LOG, s * s) - float32(int32(bits >> 23)) * float32(2 * math.log(2))


@inlined
def _polynomial(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    total = coefficients[0]
    for k in range(1, len(coefficients)):
        total = total * x + coefficients[k]
    return total


@intrinsic
def _xoshiro(
    typing_context: TypingContext,
    state: types.Array,
    words: types.Array,
    first: types.Type,
    width: types.Type,
    rounds: types.Type,
) -> Lowering | None:
    """Take `rounds` steps of Blackman and Vigna's xoshiro256++ in `width` lanes, from lane `first` on.

    Lane i writes its word of round r to `words[r * _LANES + i]`. It is written in LLVM's vectors, so that the state
    stays in registers. The compiler vectorises only inner loops, and would load and store the state in every round.
    """
    if not isinstance(width, types.IntegerLiteral):
        return None
    vector = ir.VectorType(ir.IntType(64), width.literal_value)

    def generate(context: BaseContext, builder: ir.IRBuilder, _: Signature, values: list[ir.Value]) -> None:
        state_value, words_value, first_lane, _width, round_count = values

        def lanes(kind: types.Array, value: ir.Value, row: ir.Value) -> ir.Value:
            """A pointer to these lanes' words in one row of an array."""
            array = context.make_array(kind)(context, builder, value)
            index = builder.add(builder.mul(row, row.type(_LANES)), first_lane)
            return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())

        def rotated(word: ir.Value, bits: int) -> ir.Value:
            return builder.or_(builder.shl(word, vector(bits)), builder.lshr(word, vector(64 - bits)))

        stored = [lanes(state, state_value, vector.element(row)) for row in range(4)]
        held = [cgutils.alloca_once_value(builder, builder.load(pointer, align=8)) for pointer in stored]
        with cgutils.for_range(builder, round_count) as loop:
            a, b, c, d = map(builder.load, held)
            output = builder.add(rotated(builder.add(a, d), 23), a)
            builder.store(output, lanes(words, words_value, loop.index), align=8)
            c = builder.xor(c, a)
            d = builder.xor(d, b)
            moved = builder.xor(a, d), builder.xor(b, c), builder.xor(c, builder.shl(b, vector(17))), rotated(d, 45)
            for word, pointer in zip(moved, held, strict=True):
                builder.store(word, pointer)
        for source, pointer in zip(held, stored, strict=True):
            builder.store(builder.load(source), pointer, align=8)

    return types.void(state, words, types.int64, width, types.int64), generate
