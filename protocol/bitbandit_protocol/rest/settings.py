"""A bandit's settings, as the REST API and `LocalBandit` take them."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from bitbandit_protocol import limits
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.given_contexts import plain_context
from bitbandit_protocol.names import as_name
from bitbandit_protocol.plain import plain

NAME_SCHEMA = {"anyOf": [{"type": "string"}, {"type": "integer"}]}
Name = Annotated[str, BeforeValidator(as_name), WithJsonSchema(NAME_SCHEMA, mode="validation")]
FEATURES_SCHEMA = {
    "type": "object",
    "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
}
_ACTIONS_SCHEMA = {
    "anyOf": [
        {"type": "array", "items": NAME_SCHEMA, "minItems": 1, "maxItems": limits.MAX_ACTIONS},
        {"type": "object", "additionalProperties": FEATURES_SCHEMA, "minProperties": 1},
    ]
}


def _attributes(given: object) -> object:
    if not isinstance(given, dict | None):
        raise Invalid('an action\'s attributes must be an object, such as {"kind": "shoe"}')
    return plain_context(given or {})


Attributes = Annotated[
    dict[str, Any], BeforeValidator(_attributes), WithJsonSchema(FEATURES_SCHEMA)
]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Whole = Annotated[int, Field(strict=True)]
Bits = Annotated[float, Field(strict=True, gt=0, le=limits.MAX_BITS_PER_AGENT)]

Distortion = Literal["reward", "kl", "forward-kl"]
HIGHEST_EFFORT = 5
FIXED_SETTINGS = ("learner", "seed", "reward_model", "delivery", "simulated")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    actions: Annotated[
        list[Name],
        Field(min_length=1, max_length=limits.MAX_ACTIONS),
        WithJsonSchema(_ACTIONS_SCHEMA, mode="validation"),
    ]
    """The live actions' names; or an object, from each name to an object of its attributes."""
    attributes: dict[Name, Attributes] = Field(default_factory=dict)
    """By action, as `actions` gave them. Actions that are alike share evidence."""
    bits_per_agent: Bits
    """The budget: a round of N agents has a payload of at most ceil(N * this / 8) bytes."""
    scheme: str = "cluster"
    """`cluster`, `trellis`, `perfect`, `paper-cluster`, `marginal`, or one that you installed."""
    learner: str = "pooled"
    """`pooled`, `thompson`, `linear`, or one that you installed."""
    seed: Annotated[Whole, Field(ge=0, le=2**63 - 1)] | None = None
    """Keys all randomness. Random if omitted."""
    effort: Annotated[Whole, Field(ge=1, le=HIGHEST_EFFORT)] | None = None
    """How hard `trellis` searches. Each step costs four times the last. Omit to suit the round."""
    distortion: Distortion | None = None
    """What Lloyd's algorithm minimises. Omit for `reward` in `cluster`, `kl` in `paper-cluster`."""
    codebook_threshold: Annotated[Number, Field(ge=0)] = 0.2
    """The paper's beta, in nats: its schemes send a new codebook when the policy moves this far."""
    codebook_bits: Annotated[Whole, Field(ge=1, le=32)] = 8
    """The paper's lambda: bits for each probability of a centroid in its schemes."""
    exploration: Annotated[Number, Field(ge=0, le=1e9)] = 0.0
    """In round t, a share min(1, this / t) of agents plays uniformly: the paper's rho_t."""
    delivery: Literal["push", "external"] = "push"
    """With `external`, the caller carries each frame to the controller, and may lose it."""
    max_frame_bytes: Annotated[Whole, Field(ge=1, le=2**31)] | None = None
    """A cap on each whole frame and report."""
    controller_bits: dict[str, Bits] = Field(default_factory=dict)
    """Budgets for named controllers, in place of `bits_per_agent`."""
    reward_model: Literal["bernoulli", "gaussian"] = "bernoulli"
    """`bernoulli` takes rewards from 0 to 1, `gaussian` any number."""
    reward_bits_per_agent: Bits | None = None
    """The budget for a round's reports, as `bits_per_agent` is for its frame. Null is exact."""
    reward_wait_seconds: Annotated[Number, Field(ge=0, le=1e9)] = 600.0
    """How long a round waits for its missing rewards."""
    default_reward: Number | None = 0.0
    """What a reward that is still missing then counts as. Null leaves that agent out."""
    fallback_action: Name | None = None
    """An action allowed in every context. `barred` needs one."""
    barred: dict[Name, list[Name]] = Field(default_factory=dict)
    """For each context, the actions that it must never get. An object matches by its features."""
    switch_cost: Annotated[Number, Field(ge=0, le=limits.MAX_REWARD_MAGNITUDE)] = 0.0
    """The reward that is lost each time an agent's action differs from its last."""
    half_life_rounds: Annotated[Number, Field(ge=1)] | None = None
    """Evidence loses half its weight in this many rounds. Null never forgets."""
    holdout: Annotated[Number, Field(ge=0, le=1)] = 0.0
    """The share of agents that plays uniformly, so that lift can be measured."""
    keep_rounds: Annotated[Whole, Field(ge=1, le=10**12)] = 100_000
    """How many of the latest rounds are kept. What was learned from older ones stays."""
    simulated: Annotated[bool, Field(strict=True)] = False
    """For the dashboard's simulation only: the controller makes up each round's rewards."""

    @model_validator(mode="before")
    @classmethod
    def _split_attributes(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(actions := given.get("actions"), dict):
            return given | {"actions": list(actions), "attributes": actions}
        return given

    @model_validator(mode="after")
    def _check_actions(self) -> Self:
        known = Counter(self.actions)
        if repeated := [name for name, count in known.items() if count > 1]:
            raise Invalid(f"actions lists {repeated[0]!r} more than once")
        if self.fallback_action is not None and self.fallback_action not in known:
            raise Invalid(f"fallback_action {self.fallback_action!r} is not one of the actions")
        if strangers := [name for name in self.attributes if name not in known]:
            raise Invalid(f"attributes names {strangers[0]!r}, which is not one of the actions")
        if len(self.barred) * len(self.actions) > limits.MAX_CELLS:
            raise Invalid(f"barred contexts times actions is over {limits.MAX_CELLS}")
        for context, actions in self.barred.items():
            if self.fallback_action in actions:
                raise Invalid(f"fallback_action is barred in {context!r}; it must be allowed there")
        if any(self.barred.values()) and self.fallback_action is None:
            raise Invalid("barred needs a fallback_action that is allowed in every context")
        return self

    @model_validator(mode="after")
    def _check_rewards(self) -> Self:
        default, gaussian = self.default_reward or 0, self.reward_model == "gaussian"
        if abs(default) > limits.MAX_REWARD_MAGNITUDE or not (gaussian or 0 <= default <= 1):
            raise Invalid(f"default_reward {default:g} is out of range for this reward_model")
        return self

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(plain(values, "settings"))
        except ValidationError as error:
            raise invalid_from(error) from None

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        values = self.model_dump() | (changes := plain(changes, "settings"))
        if isinstance(listed := changes.get("actions"), list) and "attributes" not in changes:
            staying = set(map(str, listed))
            values["attributes"] = {n: each for n, each in self.attributes.items() if n in staying}
        new = Settings.checked(values)
        for name in FIXED_SETTINGS:
            if getattr(new, name) != getattr(self, name):
                raise Invalid(f"{name} cannot change once a bandit exists; make a new bandit")
        return new


def invalid_from(error: ValidationError) -> Invalid:
    """Name the first few faults by field and position, without echoing a large body."""
    faults = []
    for fault in error.errors(include_url=False, include_input=False)[:3]:
        place = "".join(f"[{p}]" if isinstance(p, int) else f".{p!s:.60}" for p in fault["loc"])
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            cause = "unknown field"
        faults.append(f"{place.lstrip('.')}: {cause}" if place else cause)
    return Invalid("; ".join(faults))
