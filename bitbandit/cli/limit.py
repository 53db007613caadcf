"""`bitbandit limit`."""

from bitbandit.cli.terminal import print_json, print_paragraph
from bitbandit.cli.values import FleetOptions
from bitbandit.cli.worlds import fleet_for
from bitbandit.simulation.environment import load_environment
from bitbandit.simulation.floor import Floor


def limit(env: str, fleet: FleetOptions, bits: float, as_json: bool) -> None:
    world = load_environment(env)
    floor = Floor(world, fleet_for(fleet, world))
    regret, entropy = floor.regret_per_agent(bits), floor.best_action_entropy_bits
    if as_json:
        print_json(
            {
                "bits": bits,
                "stay": floor.fleet.stay,
                "floor_regret_per_agent": regret,
                "floor_is_bound": floor.is_bound,
                "floor_assumes": floor.assumes,
                "floor_is_zero_above_bits": floor.zero_above_bits,
                "best_action_entropy_bits": entropy,
            }
        )
        return
    claim = "no code has less regret than" if floor.is_bound else "the estimated floor on regret is"
    print(f"At {bits:g} bits per agent, {claim} {regret:.4f} per agent.")
    print(
        f"The best action's entropy H(A*) is {entropy:.3f} bits. "
        f"Above {floor.zero_above_bits:.3f} bits, the floor is zero."
    )
    print_paragraph(floor.caveat)
    if not fleet.given:
        print("Agents that come back can do far better: give --stay or --trace.")
    elif floor.fleet.stay:
        print("It charges nothing for saying which agents moved, so codes may not come near it.")
