"""The two wrappers. Neither changes anything that the agent sees."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Env, Wrapper
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from ilstd.gym.observations import split
from ilstd.gym.recorder import Lane, Recorder, Target
from ilstd.policies import Policy
from ilstd_core.data.arrays import numeric_array
from ilstd_core.data.tables import flatten
from ilstd_core.errors import InvalidInput


class _Recording:
    """What the two have in common."""

    env: Any
    _recorder: Recorder

    def flush(self) -> None:
        """Wait until every step is durable and learnt, but the one that each lane holds back."""
        self._recorder.flush()

    def close(self, **kwargs: Any) -> None:
        """Truncate the running episodes, wait until all is learnt, and close the environment."""
        try:
            if "_recorder" in vars(self):  # Some releases close even a refused wrapper, in del.
                self._recorder.close()
        finally:
            self.env.close(**kwargs)


class Attached(_Recording, Wrapper[Any, Any, Any, Any]):
    """An environment whose steps are learnt from."""

    def __init__(self, env: Env[Any, Any], target: Target, policy: Policy | None = None) -> None:
        super().__init__(env)
        self._recorder = Recorder(self, target, policy)
        self._lane, self._acts = self._recorder.lanes[0], policy is not None

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The inner environment's, so that what is made from it feeds no target."""
        spec: EnvSpec | None = self.env.spec
        return spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Begin an episode, truncating the one that is running."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._lane.reset(observation, *self._recorder.choices([observation]))
        return observation, info

    def step(self, action: Any) -> Any:
        """Take a step, and record it."""
        taken = self._recorder.taken(action)[0] if self._acts else None
        result = self.env.step(action)
        choice = self._recorder.choices([result[0]])[0] if self._acts else None
        self._lane.step(result[0], choice, taken, result[1], result[2], result[3])
        return result


class AttachedVector(_Recording, VectorWrapper):
    """A vector environment whose steps are learnt from, a lane for each of its environments."""

    def __init__(
        self, env: VectorEnv[Any, Any, Any], target: Target, policy: Policy | None = None
    ) -> None:
        super().__init__(env)
        # The attribute comes first: in some releases, environments of a class share `metadata`.
        declared = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        self._mode = None if declared is None else AutoresetMode(declared)
        # With no mode declared, those that ended and gave no final observation await `reset`.
        self._unreset = np.zeros(env.num_envs, np.bool_)
        self._recorder = Recorder(self, target, policy)
        self._last: list[Any] = [None] * env.num_envs

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Begin episodes in all environments, or those in `options["reset_mask"]`."""
        chosen = (options or {}).get("reset_mask", True)  # The environment removes it.
        observations, infos = self.env.reset(seed=seed, options=options)
        before, now = self._last, self._split(observations)
        self._unreset &= np.logical_not(chosen)

        def reset_lane(lane: Lane, is_chosen: bool, old: Any, new: Any, choice: Any) -> None:
            # Some vector environments ignore a mask, and reset everything.
            if is_chosen or repr(flatten("", old)) != repr(flatten("", new)):
                lane.reset(new, choice)

        mask = np.full(self.num_envs, chosen)
        self._recorder.each(reset_lane, mask, before, now, self._recorder.choices(now))
        return observations, infos

    def step(self, actions: Any) -> Any:
        """Take a step in every environment, and record those that are transitions."""
        if self._mode is None and self._unreset.any():
            raise InvalidInput(
                "the vector environment declares no autoreset mode, and gave no final observation, "
                "so it is unknown which step begins the next episode: before attach, set its "
                'metadata["autoreset_mode"] to a gymnasium.vector.AutoresetMode'
            )
        taken = self._recorder.taken(actions)
        result = self.env.step(actions)
        observations, rewards, terminated, truncated, infos = result
        earned = numeric_array("reward", rewards).reshape(self.num_envs, -1)
        ends = [numeric_array("a flag", f).ravel().tolist() for f in (terminated, truncated)]
        states = self._split(observations)
        outcomes = taken, earned[:, 0].tolist() if earned.shape[1] == 1 else earned, *ends
        columns = states, self._recorder.choices(states), *outcomes
        if finals := self._finals(infos, ends):
            self._recorder.each(_step_and_reset, map(finals.get, range(self.num_envs)), *columns)
        else:
            self._recorder.each(Lane.step, *columns)
        return result

    def _finals(self, infos: Any, ends: list[Any]) -> dict[int, Any]:
        """The last observation and choice of each environment that has already reset itself."""
        if self._mode not in (AutoresetMode.SAME_STEP, None):
            return {}
        ended = np.flatnonzero(np.logical_or(*ends)).tolist()
        last = [self._final_observation(infos, at) for at in ended]
        if not any(each is None for each in last):
            finals = zip(last, self._recorder.choices(last), strict=True)
            return dict(zip(ended, finals, strict=True))
        if self._mode is not None:
            raise InvalidInput(
                "the environment resets in the step that ends an episode, but its info has no "
                '"final_obs": attach beneath the wrapper that removes it'
            )
        self._unreset[ended] = True
        return {}

    def _final_observation(self, infos: Any, at: int) -> Any:
        """What an environment saw last before it reset itself, or None."""
        info = infos[at] if isinstance(infos, list) else infos
        found = info.get("final_obs", info.get("final_observation"))
        if found is None or isinstance(infos, list):
            return found
        batched = isinstance(found, Mapping)
        return (split(self.single_observation_space, found) if batched else found)[at]

    def _split(self, observations: Any) -> list[Any]:
        """A copy of each environment's observation."""
        self._last = split(self.single_observation_space, observations)
        if len(self._last) != self.num_envs:
            count = f"{len(self._last)} observations for {self.num_envs} environments"
            raise InvalidInput(f"the vector environment gave {count}")
        return self._last


def _step_and_reset(lane: Lane, final: Any, observation: Any, choice: Any, *outcome: Any) -> None:
    """A step that ends an episode has a `final` observation, and has begun the next episode."""
    try:
        lane.step(*final or (observation, choice), *outcome)
    finally:
        if final:
            lane.reset(observation, choice)
