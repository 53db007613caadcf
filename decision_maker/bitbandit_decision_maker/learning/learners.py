"""The table of learners."""

from bitbandit_decision_maker.learning.learner import Learner
from bitbandit_decision_maker.learning.linear import LinearLearner
from bitbandit_decision_maker.learning.pooled import PooledLearner
from bitbandit_decision_maker.learning.thompson import ThompsonLearner
from bitbandit_protocol.rest.settings import LearnerName

LEARNERS: dict[LearnerName, type[Learner]] = {
    "pooled": PooledLearner,
    "thompson": ThompsonLearner,
    "linear": LinearLearner,
}
