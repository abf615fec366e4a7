"""Prints the oldest version that `pyproject.toml` allows of each dependency and of each extra's."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
# ilstd never imports Minari, which needs a newer NumPy than ilstd does.
left_out = {"test", "lint", "minari"}
groups = [project["dependencies"], *(extras[name] for name in extras.keys() - left_out)]
print(*sorted({each.partition(";")[0].replace(">=", "==") for group in groups for each in group}))
