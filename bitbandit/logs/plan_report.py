"""A plan, as an object that prints as advice."""

from dataclasses import asdict, dataclass
from typing import Any

from bitbandit.reports import Report, Rows


@dataclass(frozen=True, repr=False)
class Plan(Report):
    """The fields of `bitbandit plan --json`. `verdict` is "gain", "no-gain" or "too-thin"."""

    verdict: str
    advice: str
    rewards: float
    agents: int
    stay: float
    reward_with_no_bits: float
    unseen_share: float
    rests_on_a_model: bool
    schemes: dict[str, dict[str, Any]]
    stay_measured_on: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def table(self) -> Rows:
        if self.verdict != "gain":
            return []
        titles = [
            title for name in self.schemes for title in (f"{name} reward", "gain", "95% interval")
        ]
        rows = [
            ["Bits", *titles],
            ["0", *[f"{self.reward_with_no_bits:.4g}", "", ""] * len(self.schemes)],
        ]
        for budgets in zip(*(each["budgets"] for each in self.schemes.values()), strict=True):
            rows.append([f"{budgets[0]['bits']:g}"])
            for each in budgets:
                interval = f"{each['gain_low']:.2g} to {each['gain_high']:.2g}"
                rows[-1] += [f"{each['reward']:.4g}", f"{each['gain']:+.3g}", interval]
        return rows

    @property
    def assumption(self) -> str:
        contexts = "fresh contexts"
        if self.stay:
            contexts = f"that an agent keeps its context with chance {round(self.stay, 4):g}"
        return f"This assumes {self.agents:,} agents in each round, and {contexts}."

    def notes(self) -> list[str]:
        notes = [self.advice]
        if self.verdict == "gain":
            notes += [
                f"With {name}, the data shows no gain past {scheme['enough_bits']:g} "
                f"bit{'s' * (scheme['enough_bits'] != 1)}."
                for name, scheme in self.schemes.items()
            ]
        if self.rests_on_a_model:
            notes.append("It counts only what the learner's model of the features can find.")
        if self.verdict != "gain":
            return notes
        notes.append(self.assumption)
        if self.stay_measured_on:
            notes.append(
                f"The chance of staying, {self.stay:.4f}, was measured on {self.stay_measured_on}."
            )
        elif not self.stay:
            notes.append("Agents that come back need fewer bits: give their chance of staying.")
        return notes
