"""A state under another list of actions: after a change of catalogue, or for one round."""

from dataclasses import replace

import numpy as np

from bitbandit_protocol.arrays import Integers
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads.fleet import Fleet
from bitbandit_protocol.payloads.marginal import WEIGHT_SCALE, Marginal
from bitbandit_protocol.payloads.shared_round import State
from bitbandit_protocol.payloads.shares import Shares


def has_shares(setup: Setup) -> bool:
    return setup.state_kind == StateKind.ACTION_SHARES and not setup.format_one


def can_carry(old: Setup, new: Setup) -> bool:
    return has_shares(old) and has_shares(new)


def carried(state: State, old: Setup, new: Setup) -> State:
    if old.actions == new.actions:
        return state
    places = {name: place for place, name in enumerate(old.actions)}
    return renumbered(state, np.array([places.get(name, -1) for name in new.actions]))


def renumbered(state: State, sources: Integers) -> State:
    """`sources` has each action's old place, or -1 for a new one, which gets an even share.

    An agent whose action has gone samples the marginal.
    """
    assert isinstance(state.model, Shares)
    old, count, kept = state.model.named.weights, len(sources), (sources >= 0).nonzero()[0]
    weights = np.append(np.where(sources < 0, WEIGHT_SCALE // count, old[sources]), old[-1])
    if fleet := state.fleet:
        new_of = np.full(len(old) + 1, count + 1, np.int32)
        new_of[sources[kept]], new_of[-2] = kept, count
        fleet = replace(fleet, clusters=new_of.take(fleet.clusters), steps=Marginal.uniform(count))
    return replace(state, model=Shares(Marginal(np.maximum(weights, 1))), fleet=fleet)


def widened_shares(before: Shares, narrow: Shares, sources: Integers) -> Shares:
    """Undoes `renumbered` after a round. The actions that were left out keep their weights."""
    weights = before.named.weights.copy()
    weights[np.append(sources, -1)] = narrow.named.weights
    return Shares(Marginal(weights))


def widened_fleet(before: Fleet, narrow: Fleet, sources: Integers) -> Fleet:
    """An agent who only samples since its action was left out will have that action again."""
    count = before.steps.action_count
    clusters = np.append(sources, [count, count + 1]).astype(np.int32).take(narrow.clusters)
    waits = (clusters == count + 1) & ~np.isin(before.clusters, [*sources.tolist(), count])
    return replace(narrow, clusters=np.where(waits, before.clusters, clusters), steps=before.steps)
