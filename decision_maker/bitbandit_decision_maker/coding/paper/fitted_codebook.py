"""`cluster` under a KL distortion: the paper's codebook, paid for from the budget."""

from bitbandit_decision_maker.coding.codebook_changes import packed_change, send_clusters
from bitbandit_decision_maker.coding.paper.policy_codebooks import policy_codebook
from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput
from bitbandit_protocol.arrays import Floats
from bitbandit_protocol.codes.budget import index_bits
from bitbandit_protocol.codes.randomness import Purpose
from bitbandit_protocol.limits import MAX_CLUSTERS
from bitbandit_protocol.payloads.cluster import cited_codebook
from bitbandit_protocol.payloads.codebook import Codebook

_PRECISION_BITS = 3
# A new codebook is sent if it would repay its bits within this many rounds.
_PAYBACK_ROUNDS = 10


def encode(given: EncoderInput) -> Encoded:
    shared, scores, bits = given.shared, given.scores(), 8 * given.shared.allowance_bytes
    width = min(max(1, bits // shared.agents), index_bits(min(shared.action_count, MAX_CLUSTERS)))
    distortion, key = given.settings.distortion or "kl", shared.key(Purpose.ENCODER)
    current = cited_codebook(shared)
    fitted = policy_codebook(given.policy(), 2**width, distortion, _PRECISION_BITS, key)

    def values(codebook: Codebook) -> Floats:
        return scores.draws @ codebook.probabilities.T

    now, later = (values(each).max(axis=1).mean() for each in (current, fitted))
    # While the change is on its way, agents have no index, and play the default cluster.
    rounds_lost = 8 * len(packed_change(current, fitted.arranged_after(current))) / bits
    loss = rounds_lost * (now - values(current)[:, current.default].mean())
    wanted = fitted if _PAYBACK_ROUNDS * (later - now) > loss else current
    return send_clusters(given, wanted, lambda c: values(c).argmax(axis=1)[scores.group_of_agent])
