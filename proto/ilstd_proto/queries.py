"""The states of a query from the wire, with what is done in them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ilstd_core.data import actions
from ilstd_core.data.features import Floats, Rows
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.vectors import column, plain_vectors, unpack_vectors


def decode_query(request: Any, settings: Settings, limits: Limits) -> Rows:
    """The checked query in a request's `plain` or `packed`, whose rows the caller has limited."""
    packed, vectors = request.packed, request.plain.vectors
    if request.HasField("packed"):
        states = unpack_vectors("phi", packed, settings.width)
    else:
        states = plain_vectors("phi", vectors, settings.width)
    states.check("phi", settings.width, limits)
    if isinstance(request, pb.BatchGetCoverageRequest):
        return states
    policy, width = None, actions.policy_width(settings.actions)
    if packed.policies:
        if not width:
            raise actions.not_taken("policy")
        numbers = column("policies", packed.policies, np.float64, states.size * width)
        policy = numbers.reshape(-1, width)
    elif any(rows := [vector.policy for vector in vectors]) or (width and not states.size):
        policy = plain_policies("policy", rows, settings.actions)
    return actions.asked(states, None, policy, settings.actions, limits)


def plain_policies(name: str, rows: Sequence[Sequence[float]], kind: actions.Actions) -> Floats:
    """A policy from each row's numbers, where a single one may name a discrete action."""
    width = actions.policy_width(kind)
    chosen = np.array([row[0] if len(row) == 1 else 0 for row in rows], np.float64)[:, None]
    policies = np.zeros((len(rows), width))
    for at, row in enumerate(rows):
        if len(row) == width:
            policies[at] = row
        elif not width:
            raise actions.not_taken(name)
        elif len(row) != 1 or not isinstance(kind, int):
            raise InvalidInput(f"row {at}: {name} has {len(row)} numbers, not {width}")
    if isinstance(kind, int):
        single = np.array([len(row) == 1 for row in rows], np.bool_)
        policies[single] = actions.certain(name, chosen, kind)[single]
    return policies
