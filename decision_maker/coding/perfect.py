"""The baseline: each agent's best draw, in full."""

from decision_maker.coding.job import Encoded, Job
from protocol.errors import Invalid
from protocol.frames import Kind
from protocol.raw import raw_bytes, write_raw


def encode(job: Job) -> Encoded:
    slot = job.slot
    if (needed := raw_bytes(slot.agents, slot.action_count)) > slot.allowance_bytes:
        raise Invalid(
            f"the perfect scheme needs {needed} payload bytes for {slot.agents} agents, "
            f"and max_frame_bytes leaves {slot.allowance_bytes}"
        )
    return Encoded(Kind.RAW, write_raw(slot, job.scores(0).best_actions(slot.agents)))
