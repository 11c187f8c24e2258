"""The disk cache of compiled kernels. Whatever goes wrong with it, the kernel is just compiled again.

Numba's own cache watches only a kernel's own source file, trusts what it reads, and numbers its files through an index
that two processes can update at once. Here each signature has one file, replaced atomically: a checksum, then the code.
The checksum also covers everything that was compiled in, so a stale file fails it just as a damaged one does.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core import caching, serialize, sigutils
from numba.core.codegen import CPUCodegen
from numba.core.compiler import CompileResult
from numba.core.cpu import CPUContext
from numba.core.typing.templates import Signature

from saddlecast._core.digest import digest
from saddlecast._io.storage import make_writable_folder, replacing

_Overload = Signature | tuple[types.Type, ...]  # A callback gives its signature, and a dispatcher its arguments' types.
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def attach_cache(compiled: Any, function: Callable[..., object], options: Mapping[str, object]) -> None:
    """Give a dispatcher or a callback the cache, if there is a folder that can be written."""
    with suppress(RuntimeError, OSError):
        compiled._cache = _Cache(function, options)


class _Locator:
    """Replaces Numba's check of a cache folder, which on Windows never ends if the installation is read-only."""

    get_cache_path: Callable[[], str]

    def ensure_cache_path(self) -> None:
        make_writable_folder(self.get_cache_path())


class _Implementation(caching.CompileResultCacheImpl):
    _locator_classes: Any = tuple(type(one.__name__, (_Locator, one), {}) for one in caching.CacheImpl._locator_classes)


class _Cache(caching.FunctionCache):
    _impl_class = _Implementation

    def __init__(self, function: Callable[..., object], options: Mapping[str, object]) -> None:
        super().__init__(function)
        self._function = function
        self._options = options

    def load_overload(self, sig: _Overload, target_context: CPUContext) -> CompileResult | None:
        target_context.refresh()
        with suppress(Exception):  # Such as a missing file, or code that names a module which has since moved.
            content = self._path(sig, target_context.codegen()).read_bytes()
            checksum = content[:_CHECKSUM_BYTES]
            code = content[_CHECKSUM_BYTES:]
            if checksum == self._checksum(sig, code):
                return self._impl.rebuild(target_context, pickle.loads(code))
        return None

    def save_overload(self, sig: _Overload, data: CompileResult) -> None:
        if self._impl.check_cachable(data):
            code = serialize.dumps(self._impl.reduce(data))
            with suppress(OSError), replacing(self._path(sig, data.codegen)) as scratch:
                scratch.write_bytes(self._checksum(sig, code) + code)

    def _path(self, signature: _Overload, codegen: CPUCodegen) -> Path:
        target = digest((str(signature), codegen.magic_tuple(), numba.__version__, sys.implementation.cache_tag))
        return Path(self.cache_path, f"{self._function.__qualname__}.{target[:16]}.nbc")

    def _checksum(self, signature: _Overload, code: bytes) -> bytes:
        argument_types, _ = sigutils.normalize_signature(signature)
        classes = tuple(_classes(argument_types))
        source = digest((self._function, self._options, str(signature), classes), compiled=True)
        return hashlib.sha256(source.encode() + code).digest()


def _classes(kinds: Iterable[types.Type]) -> Iterator[type | None]:
    """The named tuples among some Numba types, at any depth. A kernel may call their methods."""
    for kind in kinds:
        yield getattr(kind, "instance_class", None)
        yield from _classes(getattr(kind, "types", ()))
