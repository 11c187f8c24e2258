"""Peak memory and CPU time on tables of 4 GB: reading them in chunks, and the commands that stream them.

    python benchmarks/large_tables.py FOLDER [--tables NAME ...] [--jobs NAME ...]

Each table is written into FOLDER unless it is there already. Each job runs in a process of its own.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# Rows, numeric columns, and rows in a row group.
TABLES = {
    "tall.parquet": (5_000_000, 100, 1_000_000),
    "one-group.parquet": (5_000_000, 100, 5_000_000),
    "wide.parquet": (500_000, 1_000, 500_000),
    "wide-small-groups.parquet": (400_000, 1_000, 8_000),
    "tall.csv": (2_000_000, 100, 100_000),
}

READ = """
import sys
from saddlecast._io.tables.preparation import open_table
table = open_table(sys.argv[1], target="y")
assert sum(len(chunk.targets) for chunk in table.chunks()) == table.row_count
"""
COMMAND = "from saddlecast._cli import main; main()"
JOBS = {
    "read": [READ],
    "train": [COMMAND, "train", "--target", "y", "--radius", "0.3", "--solver", "sgd"],
    "forecast": [COMMAND, "forecast", "--target", "y", "--radius", "0.3"],
}


def write_table(path: Path) -> None:
    """Gaussian columns, which do not compress, and a noisy linear target."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    rows, width, group = TABLES[path.name]
    rng = np.random.default_rng(0)
    teacher = 1 / np.arange(1, width + 1)
    names = [*(f"x{j}" for j in range(width)), "y"]
    writer = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    unfinished = path.with_suffix(".unfinished")
    with writer(unfinished, pa.schema(dict.fromkeys(names, pa.float64()))) as file:
        for _ in range(rows // group):
            columns = rng.standard_normal((width, group))
            file.write_table(pa.table([*columns, teacher @ columns + 0.5 * rng.standard_normal(group)], names), group)
    unfinished.rename(path)


def measure(job: str, path: Path) -> None:
    """Run one job, and print what the system says it used."""
    with tempfile.TemporaryDirectory() as folder:
        child = subprocess.Popen([sys.executable, "-c", *JOBS[job], str(path)], cwd=folder)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{job} failed on {path.name}.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{job} on {path.name} ({path.stat().st_size / 1e9:.1f} GB): "
        f"{peak / 1e6:.0f} MB at the peak, {usage.ru_utime + usage.ru_stime:.0f} s of CPU time",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.tables:
        path = arguments.folder.resolve() / name
        if not path.exists():
            # A child's peak counts what its parent held when it started, so this process must stay small.
            with multiprocessing.Pool(1) as pool:
                pool.apply(write_table, [path])
        for job in arguments.jobs:
            measure(job, path)


if __name__ == "__main__":
    main()
