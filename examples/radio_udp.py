"""Steering 200 radios over a lossy link whose packets hold 51 bytes, as LoRaWAN's smallest do.

Start both services, then run this. It plays both gateways, and passes UDP packets between them
on this machine. A fifth of the packets are lost each way.

    python examples/radio_udp.py [DECISION_MAKER_URL CONTROLLER_URL]
"""

import secrets
import socket
import sys
from base64 import b64decode

import httpx
import numpy as np

RADIOS, CHANNELS, PACKET_BYTES, LOSS = 200, 16, 51, 0.2

urls = sys.argv[1:] or ["http://127.0.0.1:8000", "http://127.0.0.1:8001"]
decision_maker, controller = (httpx.Client(base_url=url, trust_env=False) for url in urls)
random = np.random.default_rng(1)
# Each radio is at one of 20 sites, and each site has its own interference on each channel.
sites = random.integers(20, size=RADIOS)
delivery_ratio = random.beta(1.2, 2, (20, CHANNELS))

sender, receiver = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
receiver.bind(("127.0.0.1", 0))
receiver.settimeout(5)
largest = 0


def over_the_air(packet: bytes) -> bytes | None:
    global largest
    largest = max(largest, len(packet))
    if random.random() < LOSS:
        return None
    sender.sendto(packet, receiver.getsockname())
    return receiver.recv(PACKET_BYTES)


name = f"radio-{secrets.token_hex(2)}"
path = f"/v1/bandits/{name}"
settings = {
    "name": name,
    "actions": list(range(CHANNELS)),
    "bits_per_agent": 2,
    "scheme": "trellis",
    "delivery": "external",
    "max_frame_bytes": PACKET_BYTES,
    "seed": 1,
}
bandit = decision_maker.post("/v1/bandits", json=settings).raise_for_status().json()
# The set-up travels once, outside the cap: for example when the gateway is installed.
controller.post("/v1/frames", content=b64decode(bandit["setup_frame"])).raise_for_status()

delivered = []
for _ in range(100):
    played = decision_maker.post(f"{path}/rounds", json={"contexts": sites.tolist()}).json()
    frame = over_the_air(b64decode(played["frame"]))
    if frame is None:
        continue

    # At the far gateway: decode, transmit on the channels, and note what got through.
    controller.post("/v1/frames", content=frame).raise_for_status()
    latest = controller.get(f"{path}/rounds/latest").json()
    got_through = random.random(RADIOS) < delivery_ratio[sites, np.array(latest["actions"], int)]
    rewards = {"rewards": got_through.astype(int).tolist()}
    controller.post(f"{path}/rounds/{latest['round']}/rewards", json=rewards).raise_for_status()
    delivered.append(got_through.mean())

    # Reports go back once each, with no acknowledgement. A lost one is only lost evidence.
    for entry in controller.get(f"{path}/reports").json()["reports"]:
        if report := over_the_air(b64decode(entry["report"])):
            decision_maker.post("/v1/reports", content=report).raise_for_status()
        controller.delete(f"{path}/reports", params={"through": entry["id"]})

print(f"rounds that arrived: {len(delivered)} of 100; largest packet: {largest} bytes")
print(f"delivery ratio: {delivered[0]:.2f} at first, {np.mean(delivered[-20:]):.2f} at the end")
print(f"the best channels would give {delivery_ratio.max(axis=1)[sites].mean():.2f}")
