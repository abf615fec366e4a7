from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Session(_message.Message):
    __slots__ = ["name", "uid", "settings", "stats", "limits", "problem", "revision"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: str
    settings: Settings
    stats: Stats
    limits: Limits
    problem: str
    revision: int
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[str] = ..., settings: _Optional[_Union[Settings, _Mapping]] = ..., stats: _Optional[_Union[Stats, _Mapping]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., problem: _Optional[str] = ..., revision: _Optional[int] = ...) -> None: ...

class Settings(_message.Message):
    __slots__ = ["features", "gamma", "lam", "ilstd", "td", "lstd", "trace_cutoff", "signals", "half_life", "tiles", "auto", "seed", "discrete", "continuous"]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    LAM_FIELD_NUMBER: _ClassVar[int]
    ILSTD_FIELD_NUMBER: _ClassVar[int]
    TD_FIELD_NUMBER: _ClassVar[int]
    LSTD_FIELD_NUMBER: _ClassVar[int]
    TRACE_CUTOFF_FIELD_NUMBER: _ClassVar[int]
    SIGNALS_FIELD_NUMBER: _ClassVar[int]
    HALF_LIFE_FIELD_NUMBER: _ClassVar[int]
    TILES_FIELD_NUMBER: _ClassVar[int]
    AUTO_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    DISCRETE_FIELD_NUMBER: _ClassVar[int]
    CONTINUOUS_FIELD_NUMBER: _ClassVar[int]
    features: int
    gamma: float
    lam: float
    ilstd: Ilstd
    td: Td
    lstd: Lstd
    trace_cutoff: float
    signals: int
    half_life: float
    tiles: Tiles
    auto: Auto
    seed: int
    discrete: int
    continuous: Continuous
    def __init__(self, features: _Optional[int] = ..., gamma: _Optional[float] = ..., lam: _Optional[float] = ..., ilstd: _Optional[_Union[Ilstd, _Mapping]] = ..., td: _Optional[_Union[Td, _Mapping]] = ..., lstd: _Optional[_Union[Lstd, _Mapping]] = ..., trace_cutoff: _Optional[float] = ..., signals: _Optional[int] = ..., half_life: _Optional[float] = ..., tiles: _Optional[_Union[Tiles, _Mapping]] = ..., auto: _Optional[_Union[Auto, _Mapping]] = ..., seed: _Optional[int] = ..., discrete: _Optional[int] = ..., continuous: _Optional[_Union[Continuous, _Mapping]] = ...) -> None: ...

class Continuous(_message.Message):
    __slots__ = ["dimensions"]
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    dimensions: int
    def __init__(self, dimensions: _Optional[int] = ...) -> None: ...

class Ilstd(_message.Message):
    __slots__ = ["updates", "selection_rule", "epsilon_greedy", "boltzmann", "step_rule", "schedule", "refine", "ridge"]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    SELECTION_RULE_FIELD_NUMBER: _ClassVar[int]
    EPSILON_GREEDY_FIELD_NUMBER: _ClassVar[int]
    BOLTZMANN_FIELD_NUMBER: _ClassVar[int]
    STEP_RULE_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    REFINE_FIELD_NUMBER: _ClassVar[int]
    RIDGE_FIELD_NUMBER: _ClassVar[int]
    updates: int
    selection_rule: str
    epsilon_greedy: EpsilonGreedy
    boltzmann: Boltzmann
    step_rule: str
    schedule: Schedule
    refine: bool
    ridge: float
    def __init__(self, updates: _Optional[int] = ..., selection_rule: _Optional[str] = ..., epsilon_greedy: _Optional[_Union[EpsilonGreedy, _Mapping]] = ..., boltzmann: _Optional[_Union[Boltzmann, _Mapping]] = ..., step_rule: _Optional[str] = ..., schedule: _Optional[_Union[Schedule, _Mapping]] = ..., refine: bool = ..., ridge: _Optional[float] = ...) -> None: ...

class Td(_message.Message):
    __slots__ = ["schedule"]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    schedule: Schedule
    def __init__(self, schedule: _Optional[_Union[Schedule, _Mapping]] = ...) -> None: ...

class Lstd(_message.Message):
    __slots__ = ["omega"]
    OMEGA_FIELD_NUMBER: _ClassVar[int]
    omega: float
    def __init__(self, omega: _Optional[float] = ...) -> None: ...

class Schedule(_message.Message):
    __slots__ = ["alpha0", "n0", "exponent", "per"]
    ALPHA0_FIELD_NUMBER: _ClassVar[int]
    N0_FIELD_NUMBER: _ClassVar[int]
    EXPONENT_FIELD_NUMBER: _ClassVar[int]
    PER_FIELD_NUMBER: _ClassVar[int]
    alpha0: float
    n0: float
    exponent: float
    per: str
    def __init__(self, alpha0: _Optional[float] = ..., n0: _Optional[float] = ..., exponent: _Optional[float] = ..., per: _Optional[str] = ...) -> None: ...

class EpsilonGreedy(_message.Message):
    __slots__ = ["epsilon"]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    epsilon: float
    def __init__(self, epsilon: _Optional[float] = ...) -> None: ...

class Boltzmann(_message.Message):
    __slots__ = ["tau", "psi"]
    TAU_FIELD_NUMBER: _ClassVar[int]
    PSI_FIELD_NUMBER: _ClassVar[int]
    tau: float
    psi: float
    def __init__(self, tau: _Optional[float] = ..., psi: _Optional[float] = ...) -> None: ...

class Tiles(_message.Message):
    __slots__ = ["low", "high", "tilings", "bins", "groups", "features"]
    class Group(_message.Message):
        __slots__ = ["columns"]
        COLUMNS_FIELD_NUMBER: _ClassVar[int]
        columns: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, columns: _Optional[_Iterable[int]] = ...) -> None: ...
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    TILINGS_FIELD_NUMBER: _ClassVar[int]
    BINS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    low: _containers.RepeatedScalarFieldContainer[float]
    high: _containers.RepeatedScalarFieldContainer[float]
    tilings: int
    bins: int
    groups: _containers.RepeatedCompositeFieldContainer[Tiles.Group]
    features: int
    def __init__(self, low: _Optional[_Iterable[float]] = ..., high: _Optional[_Iterable[float]] = ..., tilings: _Optional[int] = ..., bins: _Optional[int] = ..., groups: _Optional[_Iterable[_Union[Tiles.Group, _Mapping]]] = ..., features: _Optional[int] = ...) -> None: ...

class Auto(_message.Message):
    __slots__ = ["width", "names", "category_positions", "category_names", "history", "size", "fitted", "clock_position", "clock_name"]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    CATEGORY_POSITIONS_FIELD_NUMBER: _ClassVar[int]
    CATEGORY_NAMES_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    FITTED_FIELD_NUMBER: _ClassVar[int]
    CLOCK_POSITION_FIELD_NUMBER: _ClassVar[int]
    CLOCK_NAME_FIELD_NUMBER: _ClassVar[int]
    width: int
    names: _containers.RepeatedScalarFieldContainer[str]
    category_positions: _containers.RepeatedScalarFieldContainer[int]
    category_names: _containers.RepeatedScalarFieldContainer[str]
    history: bool
    size: int
    fitted: bytes
    clock_position: int
    clock_name: str
    def __init__(self, width: _Optional[int] = ..., names: _Optional[_Iterable[str]] = ..., category_positions: _Optional[_Iterable[int]] = ..., category_names: _Optional[_Iterable[str]] = ..., history: bool = ..., size: _Optional[int] = ..., fitted: _Optional[bytes] = ..., clock_position: _Optional[int] = ..., clock_name: _Optional[str] = ...) -> None: ...

class Stats(_message.Message):
    __slots__ = ["state", "steps", "episodes", "seen_features", "entries", "memory", "lanes", "residual", "refinements", "recoveries", "discontinuities", "clipped", "scored", "missing", "td_error", "prediction_error", "constant_error", "start_value", "policy_value", "policy_value_low", "policy_value_high", "warnings", "surprise", "backlog", "lag"]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    SEEN_FEATURES_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    LANES_FIELD_NUMBER: _ClassVar[int]
    RESIDUAL_FIELD_NUMBER: _ClassVar[int]
    REFINEMENTS_FIELD_NUMBER: _ClassVar[int]
    RECOVERIES_FIELD_NUMBER: _ClassVar[int]
    DISCONTINUITIES_FIELD_NUMBER: _ClassVar[int]
    CLIPPED_FIELD_NUMBER: _ClassVar[int]
    SCORED_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    TD_ERROR_FIELD_NUMBER: _ClassVar[int]
    PREDICTION_ERROR_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_ERROR_FIELD_NUMBER: _ClassVar[int]
    START_VALUE_FIELD_NUMBER: _ClassVar[int]
    POLICY_VALUE_FIELD_NUMBER: _ClassVar[int]
    POLICY_VALUE_LOW_FIELD_NUMBER: _ClassVar[int]
    POLICY_VALUE_HIGH_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    SURPRISE_FIELD_NUMBER: _ClassVar[int]
    BACKLOG_FIELD_NUMBER: _ClassVar[int]
    LAG_FIELD_NUMBER: _ClassVar[int]
    state: str
    steps: int
    episodes: int
    seen_features: int
    entries: int
    memory: int
    lanes: int
    residual: float
    refinements: int
    recoveries: int
    discontinuities: int
    clipped: int
    scored: int
    missing: int
    td_error: _containers.RepeatedScalarFieldContainer[float]
    prediction_error: _containers.RepeatedScalarFieldContainer[float]
    constant_error: _containers.RepeatedScalarFieldContainer[float]
    start_value: _containers.RepeatedScalarFieldContainer[float]
    policy_value: _containers.RepeatedScalarFieldContainer[float]
    policy_value_low: _containers.RepeatedScalarFieldContainer[float]
    policy_value_high: _containers.RepeatedScalarFieldContainer[float]
    warnings: _containers.RepeatedCompositeFieldContainer[Caveat]
    surprise: _containers.RepeatedScalarFieldContainer[float]
    backlog: int
    lag: float
    def __init__(self, state: _Optional[str] = ..., steps: _Optional[int] = ..., episodes: _Optional[int] = ..., seen_features: _Optional[int] = ..., entries: _Optional[int] = ..., memory: _Optional[int] = ..., lanes: _Optional[int] = ..., residual: _Optional[float] = ..., refinements: _Optional[int] = ..., recoveries: _Optional[int] = ..., discontinuities: _Optional[int] = ..., clipped: _Optional[int] = ..., scored: _Optional[int] = ..., missing: _Optional[int] = ..., td_error: _Optional[_Iterable[float]] = ..., prediction_error: _Optional[_Iterable[float]] = ..., constant_error: _Optional[_Iterable[float]] = ..., start_value: _Optional[_Iterable[float]] = ..., policy_value: _Optional[_Iterable[float]] = ..., policy_value_low: _Optional[_Iterable[float]] = ..., policy_value_high: _Optional[_Iterable[float]] = ..., warnings: _Optional[_Iterable[_Union[Caveat, _Mapping]]] = ..., surprise: _Optional[_Iterable[float]] = ..., backlog: _Optional[int] = ..., lag: _Optional[float] = ...) -> None: ...

class Caveat(_message.Message):
    __slots__ = ["code", "message"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ["writers", "lanes", "batch_rows", "active_features", "updates", "signals", "lstd_features", "magnitude", "session_memory"]
    WRITERS_FIELD_NUMBER: _ClassVar[int]
    LANES_FIELD_NUMBER: _ClassVar[int]
    BATCH_ROWS_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_FEATURES_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    SIGNALS_FIELD_NUMBER: _ClassVar[int]
    LSTD_FEATURES_FIELD_NUMBER: _ClassVar[int]
    MAGNITUDE_FIELD_NUMBER: _ClassVar[int]
    SESSION_MEMORY_FIELD_NUMBER: _ClassVar[int]
    writers: int
    lanes: int
    batch_rows: int
    active_features: int
    updates: int
    signals: int
    lstd_features: int
    magnitude: float
    session_memory: int
    def __init__(self, writers: _Optional[int] = ..., lanes: _Optional[int] = ..., batch_rows: _Optional[int] = ..., active_features: _Optional[int] = ..., updates: _Optional[int] = ..., signals: _Optional[int] = ..., lstd_features: _Optional[int] = ..., magnitude: _Optional[float] = ..., session_memory: _Optional[int] = ...) -> None: ...
