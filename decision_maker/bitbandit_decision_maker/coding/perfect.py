"""The baseline: each agent's best draw, in full."""

from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput, Scheme
from bitbandit_protocol.codes.budget import index_bits
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.payloads.raw import raw_bytes, write_raw
from bitbandit_protocol.payloads.shared_round import SharedRound
from bitbandit_protocol.rest.settings import Settings


class PerfectScheme(Scheme):
    name = "perfect"
    usual_learner = "thompson"

    def check(self, settings: Settings) -> None:
        needed = index_bits(len(settings.actions))
        if (least := min([settings.bits_per_agent, *settings.controller_bits.values()])) < needed:
            raise Invalid(
                f"the perfect scheme needs {needed} bits per agent for {len(settings.actions)} "
                f"actions, and the budget is {least:g}"
            )

    def compared_at(self, bits_per_agent: float, action_count: int) -> float:
        return max(1, index_bits(action_count))

    def fits(self, shared: SharedRound) -> bool:
        """With no guard to blame, `encode` says why not."""
        needed = raw_bytes(shared.agents, shared.action_count)
        return needed <= shared.allowance_bytes or not shared.guard_bytes

    def encode(self, given: EncoderInput) -> Encoded:
        shared = given.shared
        if (needed := raw_bytes(shared.agents, shared.action_count)) > shared.allowance_bytes:
            raise Invalid(
                f"the perfect scheme needs {needed} payload bytes for {shared.agents} agents, "
                f"and max_frame_bytes leaves {shared.allowance_bytes}"
            )
        return Encoded(Kind.RAW, write_raw(shared, given.scores().best_actions(shared.agents)))
