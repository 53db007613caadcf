"""Choosing one of 12 ads for each of 5,000 visitors at a time, with one bit for each visitor.

Ads come and go, some run out in some sections, and wine is never shown to children.
Start both services, then run this.

    python examples/ad_placement.py [DECISION_MAKER_URL CONTROLLER_URL]
"""

import secrets
import sys

import numpy as np

import bitbandit

KINDS = ["house", "toys", "shoes", "wine"]
SEGMENTS = [
    {"device": device, "section": section}
    for device in ("phone", "desktop")
    for section in ("news", "sport", "kids")
]
random = np.random.default_rng(1)
click_rate = random.gamma(2, 0.03, (len(SEGMENTS), len(KINDS)))


def catalogue(first: int) -> dict:
    """The house ad, which anyone may see, and 11 others from this number on."""
    ads = {f"ad-{n}": {"kind": KINDS[1 + n % 3]} for n in range(first, first + 11)}
    wines = [name for name, attributes in ads.items() if attributes["kind"] == "wine"]
    # The bar's key matches every context that has this feature, whatever its device.
    return {"actions": {"house": {"kind": "house"}} | ads, "barred": {'{"section":"kids"}': wines}}


with bitbandit.Client(*sys.argv[1:]) as client:
    bandit = client.create(
        f"ads-{secrets.token_hex(2)}",
        **catalogue(0),
        fallback_action="house",
        bits_per_agent=1,
        scheme="trellis",
        holdout=0.05,  # 5% of visitors get a random ad, which is what lift is measured against.
        seed=1,
    )
    wine_for_children = 0
    for day in range(12):
        # One ad is replaced each day. The new one starts from what is known of its kind.
        bandit.configure(**(today := catalogue(day)))
        kinds = np.array([KINDS.index(each["kind"]) for each in today["actions"].values()])
        sold_out = {"news": [], "sport": [f"ad-{day}"], "kids": []}
        for _ in range(5):
            visitors = random.integers(len(SEGMENTS), size=5000)
            contexts = [SEGMENTS[visitor] for visitor in visitors]
            decision = bandit.decide(contexts, exclude=[sold_out[c["section"]] for c in contexts])
            shown = kinds[decision.action_indices]
            wine_for_children += np.sum((visitors % 3 == 2) & (shown == KINDS.index("wine")))
            bandit.reward(decision.round, random.random(5000) < click_rate[visitors, shown])
    lift, wire = bandit.info()["lift"], bandit.wire()

print(f"click rate: {lift['policy_mean']:.2%}, against {lift['holdout_mean']:.2%} in the holdout")
print(f"lift: {lift['lift']:+.2%} (95% interval {lift['low']:+.2%} to {lift['high']:+.2%})")
print(f"wine shown to children: {wine_for_children} times")
print(f"bits per visitor: {wire['all_in_bits_per_agent']:.2f} out", end=", ")
print(f"{8 * wire['from_controller']['total'] / wire['agents']:.2f} back")
print(f"as JSON, the ads' names would take {wire['as_json']['bits_per_agent']:.0f}")
