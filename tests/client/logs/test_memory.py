"""The peak memory of a whole `ilstd replay` process, for a log and for one ten times as long."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ilstd
from tests.support.replaying import waves
from tests.support.servers import SOAK

__test__ = SOAK  # Shorter logs do not even fill the buffers. `test_replay` has the quick check.
ROWS = 1_000_000


def peak_mebibytes(folder, times):
    log, saved = folder / "log.csv", folder / "empty.npz"
    for part in range(times):
        table = pd.DataFrame(waves(ROWS, part), columns=["x", "y"])
        table["time"] = part * ROWS + np.arange(ROWS)
        table.to_csv(log, index=False, header=not part, mode="a" if part else "w")
    # The default encoder but for its size, which would only add minutes and a constant.
    ilstd.Evaluator(gamma=0.9, encoder=ilstd.Auto(history=True, size=16)).save(saved)
    options = f"--predict x --time time --horizon 10 --load {saved} --predictions {folder}/out.csv"
    # Linux hands a process's peak on through exec, so a small process must start the replay.
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-m", "ilstd_cli", "replay", log, *options.split()]
    printed = subprocess.check_output([sys.executable, "-c", script, *command], text=True)
    assert f"from {times * ROWS:,} rows" in printed
    return int(printed.split()[-1]) / 1024


@pytest.mark.slow
def test_ten_times_the_rows_take_no_more_memory(tmp_path):
    short, long = peak_mebibytes(tmp_path, 1), peak_mebibytes(tmp_path, 10)
    print(f"{short:.0f} MiB for {ROWS:,} rows, and {long:.0f} MiB for {10 * ROWS:,}")
    assert long < short + 16
