"""The floor on regret for an environment and a fleet, together with what it assumes."""

from dataclasses import dataclass

from bitbandit.simulation.environment import Environment
from bitbandit.simulation.fleet import Fleet
from bitbandit.theory.fleet_floor import fleet_floor_regret
from bitbandit.theory.rate_distortion import best_action_entropy_bits


@dataclass(frozen=True)
class Floor:
    world: Environment
    fleet: Fleet

    def regret_per_agent(self, bits: float) -> float:
        frequencies = self.fleet.frequencies(self.world)
        return fleet_floor_regret(self.world.means, frequencies, bits, self.fleet.stay)

    @property
    def best_action_entropy_bits(self) -> float:
        return best_action_entropy_bits(self.world.means, self.fleet.frequencies(self.world))

    @property
    def zero_above_bits(self) -> float:
        return (1 - self.fleet.stay) * self.best_action_entropy_bits

    @property
    def is_bound(self) -> bool:
        """Real agents move together, and to nearby contexts, and a code could use both."""
        return self.fleet.trace is None

    @property
    def assumes(self) -> str:
        if not self.fleet.stay and self.is_bound:
            return "fresh, independent contexts in every round"
        return (
            f"independent agents that keep their context with chance {self.fleet.stay:.4g} a round "
            "and otherwise draw a new one, and a controller that acts on frames alone"
        )

    @property
    def caveat(self) -> str:
        """One or two sentences to go beside any figure."""
        if trace := self.fleet.trace:
            return (
                f"The floor assumes {self.assumes}. That chance and the contexts' frequencies were "
                f"measured on {trace.name}, but the figure is not a bound for the trace itself."
            )
        return f"The floor assumes {self.assumes}."
