"""`saddlecast --help` against importing SciPy's integrators, each in a new process."""

import subprocess
import sys

from _timing import compare, timed


def seconds(*arguments):
    return timed(lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True), repeats=7)[0]


if __name__ == "__main__":
    compare(
        "--help", ours=seconds("-m", "saddlecast", "--help"), baseline=seconds("-c", "import scipy.integrate"), target=1
    )
