"""`ilstd bench`."""

import json

import pytest

from ilstd_lab.bench.run import Group
from tests.support.programs import ilstd_command

pytestmark = pytest.mark.soak

# Targets that even a quick run meets, on any machine.
MET = {"accuracy": "Hard mountain car, λ = 0", "endurance": "Greatest drift of μ"}
FILES = {
    "kernel": ["error-by-cpu-time.csv", "error-by-cpu-time.png"],
    "crowds": ["lag-by-agents.png"],
}


@pytest.mark.parametrize("group", [each.value for each in Group])
def test_a_quick_bench_measures_every_group(tmp_path, unchecked, group):
    options = group, "--quick", "--json", "--out", tmp_path
    result = json.loads(ilstd_command("bench", *options, env=unchecked).stdout)
    assert result == json.loads((tmp_path / "bench.json").read_text())
    figures = {figure["measure"]: figure for figure in result["figures"]}
    assert {each["group"] for each in figures.values()} == set(result["seconds"]) == {group}
    assert all(each["value"] >= 0 for each in figures.values())
    assert group not in MET or figures[MET[group]]["met"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bench.json", *FILES.get(group, [])]
