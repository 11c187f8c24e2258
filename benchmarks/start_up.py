"""`saddlecast --help` against importing SciPy's integrators, and `demo` with an empty and a filled compile cache."""

import os
import subprocess
import sys
import tempfile

from _timing import compare, timed


def seconds(*arguments, repeats=7, environment=None):
    command = [sys.executable, *arguments]
    return timed(lambda: subprocess.run(command, capture_output=True, check=True, env=environment), repeats=repeats)[0]


if __name__ == "__main__":
    compare(
        "--help", ours=seconds("-m", "saddlecast", "--help"), baseline=seconds("-c", "import scipy.integrate"), target=1
    )
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        for name in ("first", "second"):
            taken = seconds("-m", "saddlecast", "demo", "--out", folder, repeats=1, environment=environment)
            print(f"The {name} demo takes {taken:.1f} s.")
