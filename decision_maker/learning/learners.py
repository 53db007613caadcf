"""The table of learners."""

from decision_maker.learning.learner import Learner
from decision_maker.learning.linear import LinearLearner
from decision_maker.learning.pooled import PooledLearner
from decision_maker.learning.thompson import ThompsonLearner
from protocol.settings import LearnerName

LEARNERS: dict[LearnerName, type[Learner]] = {
    "pooled": PooledLearner,
    "thompson": ThompsonLearner,
    "linear": LinearLearner,
}
