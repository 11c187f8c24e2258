"""`verify` on ACAS Xu, against published verdicts. Times are CPU seconds on one thread, with 30 for each instance.

    python benchmarks/acas_xu.py DIR

DIR holds the ONNX and VNN-LIB files of VNN-COMP 2021 (github.com/stanleybak/vnncomp2021, benchmarks/acasxu), and a
`verdicts.csv` with the columns network, property and verdict, which is "holds" or "violated".
"""

import csv
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from _timing import timed

from saddlecast.torch import Verdict, verify
from saddlecast.torch._verification.readers.vnnlib import read_property

ANSWERS = {"holds": "unsat", "violated": "sat"}


def replays(network: Path, property: Path, verdict: Verdict) -> bool:
    """Whether the counterexample lies in a box, and ONNX Runtime's output for it is unsafe."""
    session = onnxruntime.InferenceSession(network)
    (input,) = session.get_inputs()
    outputs = (
        session.run(None, {input.name: verdict.inputs.astype(np.float32).reshape(input.shape)})[0].ravel().tolist()
    )
    return any(
        all(condition.holds(outputs) for condition in case)
        for box in read_property(property).unsafe
        if (box.lower <= verdict.inputs).all() and (verdict.inputs <= box.upper).all()
        for case in box.cases
    )


def main(folder: Path) -> None:
    with (folder / "verdicts.csv").open(encoding="utf-8") as file:
        instances = list(csv.DictReader(file))
    times, wrong = [], 0
    for instance in instances:
        files = folder / instance["network"], folder / instance["property"]
        seconds, verdict = timed(partial(verify, *files, time_limit=30), clock=time.process_time)
        print(f"{instance['network']} {instance['property']}: {verdict.answer} in {seconds:.2f} s", flush=True)
        if verdict.answer != "unknown":
            times.append(seconds)
            agrees = verdict.answer == ANSWERS[instance["verdict"]]
            wrong += not agrees or (verdict.answer == "sat" and not replays(*files, verdict))
    print(
        f"Decided {len(times)} of {len(instances)} (target 53 of 54); {wrong} wrong, or not replayed by ONNX Runtime."
    )
    print(f"Median {statistics.median(times):.2f} s, longest {max(times):.1f} s, {sum(times):.0f} s in all.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    time.monotonic = time.process_time  # Time limits then count CPU seconds, whatever else the machine is doing.
    onnxruntime.set_default_logger_severity(3)
    main(Path(sys.argv[1]))
