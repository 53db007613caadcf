"""The bodies of the REST API."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from bitbandit_protocol import limits
from bitbandit_protocol.rest.settings import FEATURES_SCHEMA, NAME_SCHEMA, Settings

BanditName = Annotated[
    str,
    Field(pattern=limits.BANDIT_NAME_PATTERN, max_length=limits.MAX_BANDIT_NAME_CHARACTERS),
]
# Contexts are checked in bulk by the decision maker, which is far quicker than one by one here.
Context = Annotated[Any, WithJsonSchema({"anyOf": [*NAME_SCHEMA["anyOf"], FEATURES_SCHEMA]})]
Id = Annotated[Any, WithJsonSchema(NAME_SCHEMA)]
Exclusion = Annotated[
    Any, WithJsonSchema({"anyOf": [*NAME_SCHEMA["anyOf"], {"type": "array", "items": NAME_SCHEMA}]})
]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class NewBandit(Settings):
    name: BanditName
    """Letters, digits, `.`, `_` and `-`."""


class NewRound(Message):
    contexts: list[Context]
    """One for each agent: a name, or an object of features."""
    ids: list[Id] | None = None
    """A name for each agent, so that the controller knows which is which. Order is free."""
    exclude: list[Exclusion] | None = None
    """Actions not to serve in this round: one list for all agents, or a list for each."""
    controller: str | None = None
    """Which controller plays the round. Needed only if the decision maker has several."""


class RewardsRequest(Message):
    rewards: Annotated[list[float | bool | None], Field(fail_fast=True)]
    """One for each agent, with null for none yet; or one for each of `agents`."""
    agents: Annotated[list[int], Field(fail_fast=True)] | None = None
    """Positions in the round, from 0."""
    ids: list[Id] | None = None
    """In place of `agents`. A round that was decided with ids takes rewards only by id."""
    final: bool = False
    """True ends the round's wait: agents with no reward take the default now."""


class BanditReply(NewBandit):
    rounds: int
    rewards_counted: int
    """Rewards accepted, defaults applied and rows imported."""
    reward_sum: float
    waiting_rounds: int
    """Rounds whose rewards have not reached the learner, because some are still missing."""
    lift: dict[str, float] | None
    """Mean reward above the holdout's, with a 95% interval from `low` to `high`."""
    setup_frame: str | None
    """With external delivery, in base64: post it to the controller before any round."""
    setup_frames: dict[str, str] | None
    """The same for each controller, by name."""
    fault: str | None = None
    """Why it cannot play. One that cannot be loaded is listed with only this and its name."""


class RoundReply(Message):
    round: int
    agents: int
    controller: str
    budget_bytes: int
    payload_bytes: int
    frame_bytes: int
    delivered: bool | None
    """Whether the controller has the frame. Null with external delivery."""
    frame: str | None
    """The frame in base64, with external delivery or `with_frame`."""
    messages: list[str] | None
    """With external delivery, in base64: what the controller may lack, and then the frame."""


class FrameField(Message):
    name: str
    first_bit: int
    bits: int
    value: Any


class RoundDetail(RoundReply):
    actions: list[str]
    ids: list[str] | None
    """Whose each action is, if the round has ids. They are in the order that they first came."""
    frame_hex: str
    fields: list[FrameField]
    codebook_frame_hex: str | None
    """The uncharged codebook that `paper-cluster` sent before this frame, if it sent one."""


class ActionsReply(Message):
    round: int
    actions: list[str]
    ids: list[str] | None = None
    """Whose each action is, if the round has ids. They are in the order that they first came."""
    age_seconds: float
    """How long ago the round was decided. With external delivery, how long ago it came."""


class AgentReply(Message):
    id: str
    round: int
    """The latest that the agent was in."""
    action: str
    age_seconds: float


class RewardsReply(Message):
    round: int
    delivered: bool
    """Whether the decision maker has the rewards. If not, they are stored and will follow."""


class ContextPolicy(Message):
    """Lists follow the order of the page's `actions`."""

    context: str
    counts: list[float] | None
    """Rewards learned from. Null under the linear learner, which does not count by context."""
    means: list[float]
    probabilities: list[float]
    """What the learner would play with no budget."""
    cluster: int | None
    """The cluster that suits the context best, if the scheme has clusters."""


class PolicyPage(Message):
    actions: list[str]
    total_contexts: int
    offset: int
    next_offset: int | None
    contexts: list[ContextPolicy]
    clusters: list[dict[str, float]] | None
    """Each cluster's action probabilities."""


class Problem(Message):
    """RFC 9457."""

    type: str
    title: str
    status: int
    detail: str
    code: str
