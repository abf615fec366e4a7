import ast
from pathlib import Path

from ilstd_core.kernels import jit

KERNELS = Path(jit.__file__).parent


def test_a_kernel_s_cache_depends_on_every_kernel_module_that_it_imports():
    for path in KERNELS.glob("*.py"):
        imported = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                parent = "." * getattr(node, "level", 0) + (getattr(node, "module", "") or "")
                imported |= {f"{parent}.{alias.name}".removeprefix(".") for alias in node.names}
        assert not [name for name in imported if name.startswith(".")]
        for name in (name for name in imported if name.startswith("ilstd_core.kernels.")):
            assert jit.sources(KERNELS / f"{name.split('.')[2]}.py") <= jit.sources(path)


def test_and_on_no_other():
    names = {path.stem for path in jit.sources(KERNELS / "tiling.py")}
    assert {"tiling", "jit", "vectors"} <= names
    assert not {"run", "matrix", "traces"} & names
