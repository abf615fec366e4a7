"""The calls that read a session's published weights."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ilstd_core.data.features import Rows
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import checked_over
from ilstd_core.forecasts import checked_forecast_level
from ilstd_core.inference.value_function import ValueFunction
from ilstd_proto.batches import check_rows
from ilstd_proto.estimates import ENDS, NUMBERS, encode_estimate, encode_forecast, level_of
from ilstd_proto.observations import encode_coder, schema_digest
from ilstd_proto.queries import decode_query
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_server.engine.published import Busy
from ilstd_server.engine.registry import Registry
from ilstd_server.engine.session import Session
from ilstd_server.rpc.waiting import in_time

Result = TypeVar("Result")
_WithLevel = pb.BatchGetEstimatesRequest | pb.BatchGetForecastsRequest
_AboutStates = pb.BatchGetValuesRequest | pb.BatchGetCoverageRequest | _WithLevel
# Answering for fewer rows, and fewer bytes times signals, is quicker than handing them to a thread.
_INLINE_ROWS, _INLINE_BYTES = 16, 2**17
_WEIGHTS_A_CHUNK = 8192


class Queries:
    """Only those with intervals ever wait for a long job, or for a turn in the scheduler."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._limits = registry, registry.shared.config.limits
        self._latency = registry.shared.instruments.query

    async def get_value(self, request: pb.GetValueRequest, context: Any) -> pb.GetValueResponse:
        """Serve `GetValue`."""
        batch = pb.BatchGetValuesRequest(
            name=request.name, uid=request.uid, plain={"vectors": [request.phi]}
        )
        return pb.GetValueResponse(
            values=(await self._answer(batch, context, ValueFunction.values))[0].tolist()
        )

    async def batch_get_values(
        self, request: pb.BatchGetValuesRequest, context: Any
    ) -> pb.BatchGetValuesResponse:
        """Serve `BatchGetValues`."""
        values = await self._answer(request, context, ValueFunction.values)
        if request.HasField("packed"):
            return pb.BatchGetValuesResponse(packed_values=values.tobytes())
        return pb.BatchGetValuesResponse(values=values.ravel().tolist())

    async def batch_get_coverage(
        self, request: pb.BatchGetCoverageRequest, context: Any
    ) -> pb.BatchGetCoverageResponse:
        """Serve `BatchGetCoverage`."""
        counts = await self._answer(request, context, ValueFunction.coverage)
        return pb.BatchGetCoverageResponse(counts=counts.tolist())

    async def batch_get_estimates(
        self, request: pb.BatchGetEstimatesRequest, context: Any
    ) -> pb.Estimates:
        """Serve `BatchGetEstimates`."""
        level = level_of(request)
        session, rows, small = await self._question(request, context, len(NUMBERS))
        await in_time(session, session.readable(), context)
        intervals = await session.intervals()

        def answer() -> pb.Estimates:
            estimate = intervals.estimates(rows(), level)
            return encode_estimate(estimate, packed=request.HasField("packed"))

        return answer() if small else await asyncio.to_thread(answer)

    async def batch_get_forecasts(
        self, request: pb.BatchGetForecastsRequest, context: Any
    ) -> pb.Forecasts:
        """Serve `BatchGetForecasts`."""
        session, rows, small = await self._question(request, context, len(ENDS))
        level = checked_forecast_level(await session.recovered(), level_of(request))
        await in_time(session, session.readable(), context)
        forecaster = await session.inspect(lambda machine: machine.learner.forecaster())

        def answer() -> pb.Forecasts:
            forecast = forecaster.forecasts(rows(), level)
            return encode_forecast(forecast, packed=request.HasField("packed"))

        return answer() if small else await asyncio.to_thread(answer)

    async def get_policy_value(
        self, request: pb.GetPolicyValueRequest, context: Any
    ) -> pb.Estimates:
        """Serve `GetPolicyValue`."""
        level, session = level_of(request), self._registry.session(request.name, request.uid)
        over = checked_over(request.over or None)
        await in_time(session, session.readable(), context)
        estimate = await session.inspect(lambda machine: machine.learner.policy_value(level, over))
        return encode_estimate(estimate, packed=False)

    async def get_weights(self, request: pb.GetWeightsRequest, context: Any) -> None:
        """Serve `GetWeights`."""
        session = self._registry.session(request.name, request.uid)
        features, weights = await _read(session, context, ValueFunction.weights)
        size = max(1, _WEIGHTS_A_CHUNK // weights.shape[1])
        for start in range(0, features.size, size):
            part = slice(start, start + size)
            await context.write(
                pb.GetWeightsResponse(
                    features=features[part].tolist(), weights=weights[part].ravel().tolist()
                )
            )

    async def get_encoder(
        self, request: pb.GetEncoderRequest, context: Any
    ) -> pb.GetEncoderResponse:
        """Serve `GetEncoder`."""
        session = self._registry.session(request.name, request.uid)
        return await _read(
            session, context, lambda function: encode_coder(function.coder, fitted=request.fitted)
        )

    async def _answer(
        self, request: _AboutStates, context: Any, ask: Callable[[ValueFunction, Rows], Any]
    ) -> Any:
        began = time.perf_counter()
        session, rows, small = await self._question(request, context)
        result = await _read(session, context, lambda function: ask(function, rows()), small=small)
        self._latency.observe(time.perf_counter() - began)
        return result

    async def _question(
        self, request: _AboutStates, context: Any, answers: int = 1
    ) -> tuple[Session, Callable[[], Rows], bool]:
        """The session, a function that reads the states, and whether they suit the event loop."""
        session = self._registry.session(request.name, request.uid)
        settings = await in_time(session, session.recovered(), context)
        packed = request.HasField("packed")
        count = request.packed.rows if packed else len(request.plain.vectors)
        check_rows(count, settings, self._limits, answers)
        if digest := request.packed.schema_digest:
            await in_time(session, session.readable(), context)
            if session.machine and digest != schema_digest(session.machine.learner.coder.schema):
                raise InvalidInput("the session's columns have changed: ask for them again")

        def read() -> Rows:
            return decode_query(request, settings, self._limits)

        size = request.ByteSize() * settings.signals * answers
        return session, read, count <= _INLINE_ROWS and size <= _INLINE_BYTES


async def _read(
    session: Session, context: Any, ask: Callable[[ValueFunction], Result], *, small: bool = False
) -> Result:
    """Answer a `small` question in place, and any other on a thread, from a copy."""
    published = await in_time(session, session.readable(), context)
    if not small:
        return await asyncio.to_thread(lambda: ask(published.lasting()))
    try:
        return published.read(ask, block=False)
    except Busy:
        return await asyncio.to_thread(published.read, ask, block=True)
