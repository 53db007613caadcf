"""Steering 200 radios over a lossy link whose packets hold 51 bytes, as LoRaWAN's often do.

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
site_of = {f"radio-{number}": site for number, site in enumerate(sites.tolist())}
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
    "bits_per_agent": 0.5,
    "scheme": "trellis",
    "delivery": "external",
    "max_frame_bytes": PACKET_BYTES,
    "seed": 1,
}
decision_maker.post("/v1/bandits", json=settings).raise_for_status()

delivered = []
for _ in range(100):
    body = {"ids": list(site_of), "contexts": list(site_of.values())}
    played = decision_maker.post(f"{path}/rounds", json=body).json()
    # The set-up and the ids come first, in parts, until the gateway is known to have them.
    for message in played["messages"]:
        if packet := over_the_air(b64decode(message)):
            controller.post("/v1/frames", content=packet)

    # At the far gateway: tell each radio its channel, and note whose packets got through.
    if (reply := controller.get(f"{path}/rounds/{played['round']}")).is_success:
        ids, channels = reply.json()["ids"], np.array(reply.json()["actions"], int)
        got_through = random.random(RADIOS) < delivery_ratio[[site_of[i] for i in ids], channels]
        rewards = {"ids": ids, "rewards": got_through.tolist()}
        controller.post(f"{path}/rounds/{played['round']}/rewards", json=rewards).raise_for_status()
        delivered.append(got_through.mean())

    # Reports go back once each, with no acknowledgement. A lost one is only lost evidence.
    for entry in controller.get("/v1/reports").json()["reports"]:
        if report := over_the_air(b64decode(entry["report"])):
            decision_maker.post("/v1/reports", content=report)
        controller.delete("/v1/reports", params={"through": entry["id"]})

print(f"rounds that arrived: {len(delivered)} of 100; largest packet: {largest} bytes")
print(f"delivery ratio: {delivered[0]:.2f} at first, {np.mean(delivered[-20:]):.2f} at the end")
print(f"the best channels would give {delivery_ratio.max(axis=1)[sites].mean():.2f}")
