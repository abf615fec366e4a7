import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ilstd_core.kernels import cache

KERNELS = Path(cache.__file__).parent


def test_a_kernel_s_cache_depends_on_every_kernel_module_that_it_imports():
    for path in KERNELS.glob("*.py"):
        imported = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                parent = "." * getattr(node, "level", 0) + (getattr(node, "module", "") or "")
                imported |= {f"{parent}.{alias.name}".removeprefix(".") for alias in node.names}
        assert not [name for name in imported if name.startswith(".")]
        for name in (name for name in imported if name.startswith("ilstd_core.kernels.")):
            assert cache.sources(KERNELS / f"{name.split('.')[2]}.py") <= cache.sources(path)


def test_and_on_no_other():
    names = {path.stem for path in cache.sources(KERNELS / "tiling.py")}
    assert {"tiling", "jit", "vectors"} <= names
    assert not {"run", "matrix", "traces"} & names


WARMED = """
import importlib, pkgutil
from ilstd_core import kernels, warmup
from ilstd_core.kernels.jit import Kernel

warmup.warm_up()
for module in pkgutil.iter_modules(kernels.__path__, "ilstd_core.kernels."):
    for name, each in vars(importlib.import_module(module.name)).items():
        assert not isinstance(each, Kernel) or len(each.versions) == 1, name
"""
INTERPRETED = """
import numpy as np, ilstd

x = np.random.default_rng(0).normal(size=(41, 20))
for settings in {"features": 20}, {"encoder": ilstd.Tiles([-3] * 20, [3] * 20, 2, 2)}, {}:
    evaluator = ilstd.Evaluator(gamma=0.5, **{"lam": 0.5} | settings)
    evaluator.add_batch(x[:39], x[:39, 0], x[1:40])
    print(evaluator.step(x[39], 1.0, x[40]), evaluator.estimate(x[0]).value)
"""


ON_A_LATER_NUMBA = """
import sys, numba, numpy as np

numba.__version__ = "1.0.0"
from ilstd_core.kernels.refining import arnoldi

column = np.zeros((1, 2))
arnoldi(np.array([3.0, 4.0]), 0, np.eye(2), column, np.ones(2))
print(*column[0], int("ilstd_core.kernels.compiler" in sys.modules))
"""


def printed(program, **variables):
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [float(word) for word in done.stdout.split()]


@pytest.mark.slow
def test_warming_up_compiles_every_kernel_once():
    assert not printed(WARMED)


@pytest.mark.long
@pytest.mark.slow
def test_kernels_give_the_same_values_as_plain_python():
    expected = pytest.approx(printed(INTERPRETED), rel=1e-4)
    assert printed(INTERPRETED, NUMBA_DISABLE_JIT="1") == expected


@pytest.mark.slow
def test_a_later_numba_is_used_through_its_public_interface_alone(tmp_path):
    assert printed(ON_A_LATER_NUMBA, NUMBA_CACHE_DIR=str(tmp_path)) == [3, 4, 0]
