"""The calls that only read, and so need no more than a query token."""

import asyncio
import contextlib
import importlib.metadata
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ilstd_core.data.features import Rows
from ilstd_core.errors import Damaged, InvalidInput
from ilstd_core.estimates import checked_over
from ilstd_core.forecasts import checked_forecast_level
from ilstd_core.inference.value_function import ValueFunction
from ilstd_proto import PROTOCOL
from ilstd_proto.batches import TARGET_MESSAGE_BYTES, check_rows
from ilstd_proto.estimates import ENDS, NUMBERS, encode_estimate, encode_forecast, level_of
from ilstd_proto.observations import encode_coder, schema_digest
from ilstd_proto.queries import decode_query
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1 import session_pb2
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.session import Session
from ilstd_server.rpc.calls import described, patience

# Answering for fewer rows, and fewer bytes times signals, is quicker than handing them to a thread.
_INLINE_ROWS, _INLINE_BYTES = 16, 2**17
_WEIGHTS_A_CHUNK, _SESSIONS_A_PAGE = 8192, 1000


class Queries:
    """Only those with intervals ever wait for a long job, or for a turn in the scheduler."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._shard = registry, registry.placement.shard
        self._version = importlib.metadata.version("ilstd")

    async def get_server(self, _request: pb.GetServerRequest, _context: Any) -> pb.Server:
        """Serve `GetServer`."""
        names, shard = session_pb2.Settings.DESCRIPTOR.fields_by_name.keys(), self._shard()
        return pb.Server(version=self._version, settings=names, protocol=PROTOCOL, shard=shard)

    async def get_session(self, request: pb.GetSessionRequest, context: Any) -> Any:
        """Serve `GetSession`."""
        session = self._registry.entry(request.name, request.uid)
        with contextlib.suppress(Damaged):  # The description says so.
            await session.recovered(patience(context))
        return await described(session)

    async def list_sessions(self, request: pb.ListSessionsRequest, context: Any) -> Any:
        """Serve `ListSessions`. Just after a start, it waits for sessions that recover quickly."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._registry.quick_ones_recovered.wait(), patience(context))
        entries, size = dict(self._registry.sessions), 0
        names = sorted(name for name in entries if name > request.page_token)
        page = pb.ListSessionsResponse(shard=self._shard())
        for name in names[: min(request.page_size or _SESSIONS_A_PAGE, _SESSIONS_A_PAGE)]:
            page.sessions.append(message := await described(entries[name]))
            if (size := size + message.ByteSize()) > TARGET_MESSAGE_BYTES:
                break
            await asyncio.sleep(0)  # Let queries in.
        if len(page.sessions) < len(names):
            page.next_page_token = page.sessions[-1].name
        return page

    async def get_value(self, request: pb.GetValueRequest, context: Any) -> Any:
        """Serve `GetValue`."""
        plain = {"vectors": [request.phi]}
        batch = pb.BatchGetValuesRequest(name=request.name, uid=request.uid, plain=plain)
        return pb.GetValueResponse(values=(await self.batch_get_values(batch, context)).values)

    async def batch_get_values(self, request: pb.BatchGetValuesRequest, context: Any) -> Any:
        """Serve `BatchGetValues`."""
        values = await self._answer(request, context, ValueFunction.values)
        if request.HasField("packed"):
            return pb.BatchGetValuesResponse(packed_values=values.tobytes())
        return pb.BatchGetValuesResponse(values=values.ravel().tolist())

    async def batch_get_coverage(self, request: pb.BatchGetCoverageRequest, context: Any) -> Any:
        """Serve `BatchGetCoverage`."""
        counts = await self._answer(request, context, ValueFunction.coverage)
        return pb.BatchGetCoverageResponse(counts=counts.tolist())

    async def batch_get_estimates(self, request: pb.BatchGetEstimatesRequest, context: Any) -> Any:
        """Serve `BatchGetEstimates`."""
        level, session = level_of(request), await self._loaded(request, context)
        states, small = _question(request, session, len(NUMBERS))
        intervals, packed = await session.intervals(), request.HasField("packed")

        def answer() -> pb.Estimates:
            return encode_estimate(intervals.estimates(states(), level), packed=packed)

        return answer() if small else await asyncio.to_thread(answer)

    async def batch_get_forecasts(self, request: pb.BatchGetForecastsRequest, context: Any) -> Any:
        """Serve `BatchGetForecasts`."""
        session, packed = await self._loaded(request, context), request.HasField("packed")
        states, small = _question(request, session, len(ENDS))
        level = checked_forecast_level(await session.recovered(), level_of(request))
        forecaster = await session.inspect(lambda machine: machine.learner.forecaster())

        def answer() -> pb.Forecasts:
            return encode_forecast(forecaster.forecasts(states(), level), packed=packed)

        return answer() if small else await asyncio.to_thread(answer)

    async def get_policy_value(self, request: pb.GetPolicyValueRequest, context: Any) -> Any:
        """Serve `GetPolicyValue`."""
        level, over = level_of(request), checked_over(request.over or None)
        session = await self._loaded(request, context)
        estimate = await session.inspect(lambda machine: machine.learner.policy_value(level, over))
        return encode_estimate(estimate, packed=False)

    async def get_weights(self, request: pb.GetWeightsRequest, context: Any) -> None:
        """Serve `GetWeights`."""
        session = await self._loaded(request, context)
        features, weights = await session.loaded().answer(ValueFunction.weights, small=False)
        size = max(1, _WEIGHTS_A_CHUNK // weights.shape[1])
        for start in range(0, features.size, size):
            some, theirs = features[start : start + size], weights[start : start + size].ravel()
            chunk = pb.GetWeightsResponse(features=some.tolist(), weights=theirs.tolist())
            await context.write(chunk)

    async def get_encoder(self, request: pb.GetEncoderRequest, context: Any) -> Any:
        """Serve `GetEncoder`."""
        published, fitted = (await self._loaded(request, context)).loaded(), request.fitted
        return await published.answer(lambda v: encode_coder(v.coder, fitted=fitted), small=False)

    async def _loaded(self, request: Any, context: Any) -> Session:
        session = self._registry.session(request.name, request.uid)
        await session.readable(patience(context))
        return session

    async def _answer(self, request: Any, context: Any, ask: Callable[..., Any]) -> Any:
        began, session = time.perf_counter(), await self._loaded(request, context)
        states, small = _question(request, session)
        result = await session.loaded().answer(lambda values: ask(values, states()), small=small)
        session.shared.instruments.query.observe(time.perf_counter() - began)
        return result


def _question(request: Any, session: Session, answers: int = 1) -> tuple[Callable[[], Rows], bool]:
    """A function that reads a request's states, and whether they suit the event loop."""
    learner, limits = session.loaded().machine.learner, session.shared.config.limits
    count = request.packed.rows + len(request.plain.vectors)
    check_rows(count, learner.settings, limits, answers)
    if (digest := request.packed.schema_digest) and digest != schema_digest(learner.coder.schema):
        raise InvalidInput("the session's columns have changed: ask for them again")
    size = request.ByteSize() * learner.settings.signals * answers
    small = count <= _INLINE_ROWS and size <= _INLINE_BYTES
    return partial(decode_query, request, learner.settings, limits), small
