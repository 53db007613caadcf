"""What you need to write a scheme or a learner of your own. See docs/extending.md."""

from bitbandit_decision_maker.coding.codebook_changes import send_clusters
from bitbandit_decision_maker.coding.scheme import Encoded, EncoderInput, Scheme
from bitbandit_decision_maker.learning.evidence import Evidence
from bitbandit_decision_maker.learning.learner import Learner
from bitbandit_decision_maker.learning.tabular import TabularLearner
from bitbandit_decision_maker.request.contexts import Contexts, ContextTable
from bitbandit_decision_maker.scores import Scores
from bitbandit_protocol.link.frames import Kind
from bitbandit_protocol.link.setup import StateKind
from bitbandit_protocol.payloads.codebook import Codebook

__all__ = [
    "Codebook",
    "ContextTable",
    "Contexts",
    "Encoded",
    "EncoderInput",
    "Evidence",
    "Kind",
    "Learner",
    "Scheme",
    "Scores",
    "StateKind",
    "TabularLearner",
    "send_clusters",
]
