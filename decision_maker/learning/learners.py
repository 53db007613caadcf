"""The table of learners."""

from decision_maker.learning.learner import Learner
from decision_maker.learning.thompson import ThompsonLearner
from protocol.settings import LearnerName

LEARNERS: dict[LearnerName, type[Learner]] = {
    "thompson": ThompsonLearner,
}
