"""`ilstd.export`: a value function as an ONNX model."""

import os
import tempfile
from pathlib import Path

import numpy as np

from ilstd.evaluator import Evaluator
from ilstd.exporting.auto import AutoGraph
from ilstd.exporting.graph import Graph
from ilstd.session import Session
from ilstd_core.encoders.auto.coder import AutoCoder
from ilstd_core.errors import InvalidInput
from ilstd_core.stored import checkpoint

# Features are sparse if under this share of them is active in a state. The model takes every one.
_DENSE_SHARE = 0.25


def export(source: Evaluator | Session, path: str | os.PathLike[str]) -> None:
    """Write what `source.values` now computes as an ONNX model. It needs the extra `onnx`.

    The model takes `observations`, float32 of shape (rows, numeric columns), and gives `value`.
    Each column of labels is one more input, and so are the `clock` and, with history, the `trends`.
    It serves `Auto` and dense features.
    """
    if not isinstance(source, Evaluator | Session):
        raise InvalidInput(f"export takes an Evaluator or a Session, not {type(source).__name__}")
    with tempfile.TemporaryDirectory() as folder:  # A copy, which learns nothing meanwhile.
        source.save(Path(folder, "copy.npz"))
        evaluator = Evaluator.load(Path(folder, "copy.npz"))
    settings, steps = evaluator.settings, evaluator.stats().steps
    function, graph = evaluator._learner.value_function(), Graph()
    function.check()
    if settings.actions:
        raise InvalidInput("a session with actions cannot be exported: its values need a policy")
    if not (steps or function.seen):
        raise InvalidInput("there is nothing to export before the first transition")
    if isinstance(function.coder, AutoCoder):
        auto = AutoGraph(graph, function, function.coder)
        value, metadata = auto.value, auto.metadata
    elif settings.encoder or function.counts.sum() <= _DENSE_SHARE * steps * settings.width:
        raise InvalidInput(
            "export serves Auto and dense features, and this session has not learnt from those: "
            "with tiles or sparse features, use weights() and add up those of the active features"
        )
    else:
        given = graph.input("observations", np.float32, ("rows", settings.width))
        value = given.cast() @ evaluator.weights().reshape(settings.width, -1)
        metadata = {"columns": evaluator.columns or list(range(settings.width)), "labels": {}}
    if settings.signals == 1:
        graph.output("value", value.columns(0), np.float32, ("rows",))
    else:
        graph.output("value", value, np.float32, ("rows", settings.signals))
    model = graph.model(metadata | {"gamma": settings.gamma, "steps": steps})
    with checkpoint.replacing(path) as file:
        file.write(model)
