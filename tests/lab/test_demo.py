"""`ilstd demo`."""

import json

import pytest

from tests.support.programs import ilstd_command


@pytest.mark.long
def test_the_demo_learns_restarts_and_draws(tmp_path, unchecked):
    done = ilstd_command("demo", "--json", cwd=tmp_path, env=unchecked)
    result = json.loads(done.stdout)
    assert result["rmse"]["mountain-car"] < 5 and result["rmse"]["boyan"] < 1
    assert 0 < result["step_seconds"]["p50"] <= result["step_seconds"]["p99"]
    policy, truth = result["raw"]["policy_value"], result["raw"]["true_policy_value"]
    assert truth - 6 < policy["low"] < truth < policy["high"] < truth + 6
    assert 0 < result["raw"]["state_value"]["standard_error"] < 10
    assert "No value has changed" in done.stderr
    assert (tmp_path / result["picture"]).read_bytes().startswith(b"\x89PNG")
