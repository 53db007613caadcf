"""The baseline: each agent's best draw, in full."""

from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput
from bitbandit_protocol.errors import Invalid
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.payloads.raw import raw_bytes, write_raw


def encode(given: EncoderInput) -> Encoded:
    shared = given.shared
    if (needed := raw_bytes(shared.agents, shared.action_count)) > shared.allowance_bytes:
        raise Invalid(
            f"the perfect scheme needs {needed} payload bytes for {shared.agents} agents, "
            f"and max_frame_bytes leaves {shared.allowance_bytes}"
        )
    return Encoded(Kind.RAW, write_raw(shared, given.scores(0).best_actions(shared.agents)))
