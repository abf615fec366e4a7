"""The example agent, which knows only the .proto files."""

import json
import signal
import subprocess
from pathlib import Path

import ilstd
from tests.support.programs import missing, need

EXAMPLE = Path(__file__).parents[2] / "examples" / "javascript"
BATCHES, ROWS = 60, 3000


def observed(step):
    phase = step % 20
    level = None if step % 37 == 5 else min(phase, 20 - phase)
    return {"level": level, "mode": "filling" if phase < 10 else "draining"}


def test_a_node_agent_streams_through_a_kill_and_gets_an_evaluators_bits(start_server):
    if not (EXAMPLE / "node_modules").exists():
        missing("run `npm install` in examples/javascript")
    server = start_server()
    command = [need("node"), EXAMPLE / "agent.js", server.address, "tank", str(BATCHES)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as agent:
        try:
            assert "5 batches are durable\n" in agent.stderr
            agent.send_signal(signal.SIGSTOP)  # So that it cannot finish before the kill.
            server.kill()
            agent.send_signal(signal.SIGCONT)
            server.start()
            printed, said = agent.communicate(timeout=200)
        finally:
            agent.kill()
    assert agent.returncode == 0, said

    evaluator, rows = ilstd.Evaluator(gamma=0.9), [observed(step) for step in range(ROWS + 1)]
    evaluator.add_batch(rows[:-1], [step % 20 < 10 for step in range(ROWS)], rows[1:])
    estimate = evaluator.estimate(observed(3))
    assert json.loads(printed) == {end: getattr(estimate, end) for end in ("value", "low", "high")}
    with ilstd.connect(server.address) as client:
        stats = client.session("tank").stats()
    assert (stats.steps, stats.missing, stats.lanes) == (ROWS, 81, 0)
