"""Choosing one of 12 ads for each of 5,000 visitors at a time, with one bit for each visitor.

Start both services, then run this.

    python examples/ad_placement.py [DECISION_MAKER_URL CONTROLLER_URL]
"""

import secrets
import sys

import numpy as np

import bitbandit

ADS = [f"ad-{number}" for number in range(12)]
SEGMENTS = [
    {"device": device, "section": section}
    for device in ("phone", "desktop")
    for section in ("news", "sport", "kids")
]
random = np.random.default_rng(1)
click_rate = random.gamma(2, 0.015, (len(SEGMENTS), len(ADS)))

with bitbandit.Client(*sys.argv[1:]) as client:
    bandit = client.create(
        f"ads-{secrets.token_hex(2)}",
        actions=ADS,
        bits_per_agent=1,
        scheme="trellis",
        holdout=0.05,  # 5% of visitors get a random ad, which is what lift is measured against.
        seed=1,
    )
    for _ in range(60):
        visitors = random.integers(len(SEGMENTS), size=5000)
        decision = bandit.decide([SEGMENTS[visitor] for visitor in visitors])
        clicked = random.random(len(visitors)) < click_rate[visitors, decision.action_indices]
        bandit.reward(decision.round, clicked)
    lift, wire = bandit.info()["lift"], bandit.wire()

print(f"click rate: {lift['policy_mean']:.2%}, against {lift['holdout_mean']:.2%} in the holdout")
print(f"lift: {lift['lift']:+.2%} (95% interval {lift['low']:+.2%} to {lift['high']:+.2%})")
print(f"bits per visitor: {wire['all_in_bits_per_agent']:.2f} out", end=", ")
print(f"{8 * wire['from_controller']['total'] / wire['agents']:.2f} back")
print(f"as JSON, the ads' names would take {wire['as_json']['bits_per_agent']:.0f}")
