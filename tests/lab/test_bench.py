"""`ilstd bench`."""

import json

import pytest

from ilstd_lab.bench.run import Group
from tests.support.programs import ilstd_command

pytestmark = pytest.mark.soak


def test_a_quick_bench_measures_every_group(tmp_path, unchecked):
    options = "--quick", "--json", "--out", tmp_path
    result = json.loads(ilstd_command("bench", *options, env=unchecked).stdout)
    figures = {figure["measure"]: figure for figure in result["figures"]}
    assert {each["group"] for each in figures.values()} == set(Group)
    assert figures["Greatest drift of μ"]["met"] and figures["Hard mountain car, λ = 0"]["met"]
    assert figures["Against tight TD, λ = 0.9"]["value"] > 0
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "bench.json",
        "error-by-cpu-time.csv",
        "error-by-cpu-time.png",
        "lag-by-agents.png",
    ]
