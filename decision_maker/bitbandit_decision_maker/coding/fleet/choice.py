"""A fleet's frame: a list of moves, unless the scheme's own payload earns more."""

from collections.abc import Callable

from bitbandit_decision_maker.coding.fleet.keeping import Keeping
from bitbandit_decision_maker.coding.fleet.moves import move_payload
from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput
from bitbandit_decision_maker.scores import Scores
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.payloads.decoding import decode

# A payload that can herd all agents onto one action ends their exploring. Where contexts last, it
# must earn this many deviations more.
_HERDING_MARGIN = 0.6
_LASTING_STAY = 0.4


def fleet_frame(
    given: EncoderInput, scores: Scores, own: Callable[[Keeping], Encoded], herds: bool
) -> Encoded:
    """Payloads are judged by the clusters that they leave, so with no look at the samples."""
    shared, keeping = given.shared, Keeping.of(given, scores)
    payload, is_whole = move_payload(shared, keeping)
    moves = Encoded(Kind.MOVES, payload)
    if is_whole:
        return moves

    def worth(encoded: Encoded) -> float:
        fleet = decode(shared, encoded.kind, encoded.payload).fleet
        assert fleet
        return float(keeping.scores_of(fleet.standing).mean(dtype=float))

    assert given.steadiness
    margin = _HERDING_MARGIN * keeping.deviation * (herds and given.steadiness.stay > _LASTING_STAY)
    return rival if worth(rival := own(keeping)) - margin > worth(moves) else moves
