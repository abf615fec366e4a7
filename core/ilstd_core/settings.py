"""A session's settings, which are fixed when it is created."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from ilstd_core import checks
from ilstd_core.checks import settle
from ilstd_core.data.actions import Actions, checked_actions, feature_count
from ilstd_core.encoders.auto import Auto
from ilstd_core.encoders.base import Encoder, Plain
from ilstd_core.encoders.tiles import Tiles
from ilstd_core.errors import InvalidInput
from ilstd_core.limits import MAX_INDEX, Limits
from ilstd_core.methods import ILSTD, LSTD, TD, Method

# Fitted features never hold the true values. A longer trace makes up for more of what they miss,
# and takes more noise from the returns.
_AUTO_LAM = 0.9


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a session learns, and how. Build it with `Settings.of`."""

    features: int
    gamma: float
    lam: float = 0.0
    method: Method = field(default_factory=ILSTD)
    trace_cutoff: float = 1e-4
    signals: int = 1
    half_life: float | None = None
    encoder: Auto | Tiles | None = None
    seed: int = 0
    actions: Actions = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        """Check a user's keyword arguments, taking `features` from the encoder if there is one."""
        names = [each.name for each in fields(cls)]
        for name in given.keys() - set(names):
            raise InvalidInput(f"unknown setting {name!r}; the settings are {', '.join(names)}")
        if "gamma" not in given:
            raise InvalidInput("gamma, the discount, is required")
        features, encoder = given.get("features"), given.get("encoder")
        if features is None:
            encoder = Auto() if encoder is None else encoder
            _check_encoder(encoder)
            features = encoder.feature_count
        lam = _AUTO_LAM if isinstance(encoder, Auto) else 0.0
        return cls(**{"lam": lam, **given, "features": features, "encoder": encoder})

    def __post_init__(self) -> None:
        settle(
            self,
            features=checks.whole("features", self.features, 1, MAX_INDEX),
            gamma=checks.number("gamma", self.gamma, 0, 1),
            lam=checks.number("lam", self.lam, 0, 1),
            trace_cutoff=checks.number("trace_cutoff", self.trace_cutoff, 0, 1),
            signals=checks.whole("signals", self.signals, 1, MAX_INDEX),
            seed=checks.whole("seed", self.seed, 0, 2**64 - 1),
            actions=checked_actions(self.actions),
        )
        checks.choice("method", self.method, (), ILSTD, TD, LSTD)
        if self.half_life is not None:
            settle(self, half_life=checks.number("half_life", self.half_life, 1, 1e15))
            if not self.method.can_forget:
                raise InvalidInput("half_life works only with the method ILSTD")
        if self.encoder is not None:
            _check_encoder(self.encoder)
            if self.features != self.encoder.feature_count:
                raise InvalidInput(
                    f"features is {self.features:,} but the encoder makes "
                    f"{self.encoder.feature_count:,}: leave features out"
                )
            if isinstance(self.encoding, Plain):
                settle(self, encoder=None)
        if self.weight_count > MAX_INDEX:
            raise InvalidInput(
                f"with these actions, {self.features:,} features need {self.weight_count:,} "
                f"weights, over the limit of {MAX_INDEX:,}: use fewer features"
            )
        self.method.check_features(self.weight_count)

    @cached_property
    def weight_count(self) -> int:
        """The length of θ: `features`, and with `actions` their copies too."""
        return feature_count(self.actions, self.features, raw=not self.width)

    @cached_property
    def encoding(self) -> Encoder:
        """The encoder in effect: `encoder`, or plain features if there is none."""
        return self.encoder or Plain(self.features)

    @cached_property
    def width(self) -> int:
        """The length of a dense input: φ, or an observation for tiles. 0 for `Auto`."""
        return self.encoding.width

    def check_within(self, limits: Limits) -> None:
        """Refuse settings that `limits` would never let learn."""
        limits.check("signals", self.signals, "signals")
        self.method.check_within(limits)
        self.encoding.check_within(limits)

    def differences(self, other: "Settings") -> str:
        """Describe how these settings differ from `other`; empty if they do not."""
        pairs = ((f.name, getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return "; ".join(f"{name} is {a!r}, not {b!r}" for name, a, b in pairs if a != b)


def _check_encoder(encoder: object) -> None:
    if not isinstance(encoder, Encoder):
        checks.choice("encoder", encoder, (), Auto, Tiles)
