"""Fill numba's cache before the tests, so that their processes do not each compile the kernels.

Most tests run with bounds checks and a few without, so both builds are made, side by side.
"""

import os
import subprocess
import sys

if __name__ == "__main__":
    command = [sys.executable, "-c", "from ilstd_core import warmup; warmup.warm_up()"]
    builds = [subprocess.Popen(command, env={**os.environ, "NUMBA_BOUNDSCHECK": on}) for on in "01"]
    sys.exit(max(abs(build.wait()) for build in builds))
