"""Mutated and random messages, under a memory cap: each must be refused or decode validly."""

import multiprocessing
import resource
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from random import Random

import numpy as np
from bitbandit_protocol.payloads.exact import write_exact

from bitbandit_controller.receiver import Receiver
from bitbandit_protocol.codes.bits import BitReader, BitWriter, varint
from bitbandit_protocol.codes.prefix_codes import huffman_lengths
from bitbandit_protocol.errors import BudgetOverflow, Refusal
from bitbandit_protocol.link.control import (
    MERGE_PREFIX,
    RetireFrame,
    SetupFrame,
    StateFrame,
    read_control,
)
from bitbandit_protocol.link.frames import FROM_SETUP, Header, Kind
from bitbandit_protocol.link.reports import Report, write_reports
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads.cluster import write_indices
from bitbandit_protocol.payloads.codebook import Centroid, Codebook
from bitbandit_protocol.payloads.decoding import decode, first_state, unpack_state
from bitbandit_protocol.payloads.raw import PRESET_PAYLOAD, write_raw
from bitbandit_protocol.payloads.shared_round import SharedRound, State

MEMORY_CAP_BYTES = 2**30
BANDITS = 200
_ROUNDS = 12
_EDGE_NUMBERS = (0, 1, 5, 6, 7, 127, 128, 4096, 4097, 2**16, 2**21, 2**32, 2**62, 2**63 - 1, 2**63)

# A message, and a call that reads it and checks what comes out.
Case = tuple[bytes, Callable[[bytes], None]]


@dataclass(frozen=True)
class Sample:
    """A valid frame, and the place on the link where it is valid."""

    shared: SharedRound
    kind: Kind
    payload: bytes

    @property
    def frame(self) -> bytes:
        setup, number = self.shared.setup, self.shared.round
        header = Header.citing(
            self.kind, setup.handle, self.shared.agents, number, number - 1, setup.version
        )
        return header.pack() + self.payload

    def control_frames(self) -> list[bytes]:
        setup, number = self.shared.setup, self.shared.round
        state = StateFrame(
            setup.handle, setup.version, max(1, number - 1), self.shared.state.packed
        )
        return [setup.pack(number), state.pack(), RetireFrame(setup.handle, setup.token).pack()]


@dataclass
class Tally:
    refused: int = 0
    accepted: int = 0
    # Each message that ended any other way, in hex, with its error.
    failures: list[str] = field(default_factory=list)
    slowest_seconds: float = 0.0

    def attempt(self, message: bytes, read: Callable[[bytes], None]) -> None:
        start = time.process_time()
        try:
            read(message)
            self.accepted += 1
        except Refusal:
            self.refused += 1
        except Exception as error:
            self.failures.append(f"{message[:64].hex()}: {error!r:.200}")
        self.slowest_seconds = max(self.slowest_seconds, time.process_time() - start)


def _setup(random: Random, handle: int) -> Setup:
    count, holdout = random.choice((1, 2, 3, 8, 17, 40, 300)), random.choice((0, 0, 9000))
    return Setup(
        handle=handle,
        token=1000 + handle,
        version=random.randrange(100),
        first_round=1,
        name=f"b{handle}",
        controller="default",
        seed=random.getrandbits(63),
        actions=tuple(map(str, range(count))),
        state_kind=random.choice(list(StateKind)),
        bits_per_agent=random.choice((0.05, 0.5, 1.1, 2.0, 5.0, 12.0)),
        max_frame_bytes=random.choice((None, None, 24, 51)),
        fallback=random.choice((None, None, count - 1)),
        holdout_parts=holdout,
        uniform_actions=tuple(range(0, count, 2)) if holdout else (),
        window_bits=(20, 8, 10),
    )


def _centroid(random: Random, count: int) -> Centroid:
    if count <= 17 and random.random() < 0.3:
        bits = random.choice((1, 4, 32))
        return Centroid(
            tuple(range(count)), (*(random.getrandbits(bits) for _ in range(count - 1)), 1)
        )
    size = random.choice((1, 1, min(count, 3), count))
    return Centroid(tuple(sorted(random.sample(range(count), size))))


def _change(random: Random, old: Codebook) -> bytes:
    kept = [each for each in old.centroids[:6] if random.random() < 0.5]
    added = [_centroid(random, old.action_count) for _ in range(random.randint(1, 3))]
    centroids = tuple(dict.fromkeys(kept + added))
    default, sparse = random.randrange(len(centroids)), len(centroids) > 1 and random.random() < 0.4
    lengths = list(huffman_lengths([random.random() for _ in centroids[sparse:]]))
    if sparse:
        lengths.insert(default, 0)
    new = Codebook(old.action_count, centroids, tuple(lengths), default, sparse)
    old.write_change(writer := BitWriter(), new.arranged_after(old))
    return writer.to_bytes()


def _cluster_payload(random: Random, shared: SharedRound, change: bytes) -> bytes:
    codebook, writer = shared.state, BitWriter(shared.allowance_bytes)
    if change:
        old, codebook = codebook, codebook.read_change(reader := BitReader(change))
        rest = reader.bits[8 * len(old.pending) : reader.position]
        writer.write_bits(rest[: writer.free_bits])
    clusters = np.full(shared.agents, codebook.default)
    for agent in range(0, shared.agents, 11 if codebook.sparse else 1):
        clusters[agent] = random.randrange(len(codebook.centroids))
    write_indices(writer, shared, codebook, clusters)
    return writer.to_bytes()


def _payload(random: Random, shared: SharedRound, kind: Kind, change: bytes) -> bytes:
    if kind in (Kind.CLUSTER, Kind.CHANGE):
        return _cluster_payload(random, shared, change if kind == Kind.CHANGE else b"")
    if kind == Kind.TRELLIS:
        return random.randbytes(shared.allowance_bytes)
    if kind == Kind.PRESET:
        return PRESET_PAYLOAD
    draws = np.array([random.random() ** 8 for _ in range(shared.agents)])
    write = write_raw if kind == Kind.RAW else write_exact
    return write(shared, (draws * shared.action_count).astype(np.int64))


def corpus(random: Random, bandits: int) -> list[Sample]:
    """Runs of rounds of every kind. They use more of the format than the encoders choose to."""
    samples = []
    for handle in range(1, bandits + 1):
        setup = _setup(random, handle)
        state, change, number = first_state(setup), b"", 1
        while number <= _ROUNDS:
            shared = SharedRound(setup, number, random.choice((1, 2, 10, 33, 100, 300)), state)
            own = [Kind.TRELLIS, Kind.EXACT]
            if isinstance(state, Codebook):
                own = [Kind.CHANGE] if state.pending else [Kind.CLUSTER, Kind.CHANGE]
                change = change if state.pending else _change(random, state)
            kind = random.choice([*own * 4, Kind.RAW, Kind.PRESET])
            # Not every kind fits every budget.
            with suppress(BudgetOverflow, Refusal):
                payload = _payload(random, shared, kind, change)
                state, number = decode(shared, kind, payload).state, number + 1
                samples.append(Sample(shared, kind, payload))
    return samples


def mutated(random: Random, message: bytes) -> bytes:
    if random.random() < 0.1:
        return message[: random.choice((0, 1, 6))] + random.randbytes(random.randrange(40))
    data = bytearray(message)
    for _ in range(random.choice((1, 1, 1, 2, 4))):
        # Half the changes go near the start, where the fields that size everything else are.
        place = random.randrange(min(len(data), random.choice((40, len(data)))) or 1)
        match random.randrange(8):
            case 0 | 1 if data:
                data[place] ^= 1 << random.randrange(8)
            case 2:
                del data[place:]
            case 3:
                del data[place : place + random.randint(1, 4)]
            case 4:
                data[place:place] = random.randbytes(random.randint(1, 4))
            case 5:
                data[place : place + 1] = varint(random.choice(_EDGE_NUMBERS))
            case 6:
                data[place : place + 4] = random.choice((b"\x00", b"\xff")) * 4
            case _:
                data[place : place + 1] = random.randbytes(1)
    return bytes(data)


def _read_round(setup: Setup, number: int, state: State, frame: bytes) -> None:
    header = Header.read(frame)
    served, made = Receiver([setup], number - 1).receive(header, frame, lambda *_: state)
    assert served.actions.shape == (header.agents,)
    assert 0 <= served.actions.min() <= served.actions.max() < len(setup.actions)
    if made is not state:
        try:
            assert unpack_state(setup, made.packed).packed == made.packed
        except Refusal as refusal:
            raise AssertionError(f"its state cannot be read back: {refusal}") from None


def _read_frame(sample: Sample, frame: bytes) -> None:
    """A set-up or a state that is accepted must also be safe to decode a round against."""
    setup, number, state = sample.shared.setup, sample.shared.round, sample.shared.state
    if not is_control(frame):
        _read_round(setup, number, state, frame)
        return
    message = read_control(frame)
    if isinstance(message, SetupFrame):
        setup, number = message.setup, message.setup.first_round
        state = first_state(setup)
    elif isinstance(message, StateFrame):
        state = unpack_state(setup, message.packed_state)
    else:
        return
    agents, cited = sample.shared.agents, number if isinstance(message, StateFrame) else FROM_SETUP
    header = Header.citing(sample.kind, setup.handle, agents, number, cited, setup.version)
    payload = sample.payload[: max(0, setup.allowance_bytes(agents))]
    with suppress(Refusal):
        _read_round(setup, number, state, header.pack() + payload)


def frame_cases(random: Random, samples: list[Sample]) -> Iterator[Case]:
    prepared = [(each, each.frame, each.control_frames()) for each in samples]
    while True:
        sample, frame, controls = random.choice(prepared)
        if random.random() < 0.3:
            (frame,) = random.choices(controls, (5, 5, 1))
        yield mutated(random, frame), partial(_read_frame, sample)


def _read_report(shared: SharedRound, data: bytes) -> None:
    rewards = Report.read(data.removeprefix(MERGE_PREFIX)).rewards(
        shared.setup.token, shared.agents
    )
    assert rewards.shape == (shared.agents,)
    assert not np.isinf(rewards).any()


def report_cases(random: Random, samples: list[Sample]) -> Iterator[Case]:
    prepared = []
    for shared in (sample.shared for sample in samples):
        values = random.choice(((1.0,), (1.0, 0.5), (0.1, -1e99)))
        zeros, missing = random.choice((0, 1, 30)), random.choice((0, 0, 1, 30))
        pool = [*values, *[0.0] * zeros, *[np.nan] * missing]
        rewards = np.array(random.choices(pool, k=shared.agents))
        prepared.append((shared, write_reports(shared.setup, shared.round, rewards)))
    while True:
        shared, reports = random.choice(prepared)
        data = mutated(random, random.choice(reports))
        if random.random() < 0.5:
            # A sound check byte, or nearly all damage would end in the same refusal.
            covered = varint(shared.setup.token) + varint(shared.agents) + data[:-1]
            data = data[:-1] + bytes([zlib.crc32(covered) & 0xFF])
        yield data, partial(_read_report, shared)


CASES = {"frames": frame_cases, "reports": report_cases}


def _run(subject: str, count: int, bandits: int, seed: int) -> Tally:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    warnings.simplefilter("error", RuntimeWarning)
    random, tally = Random(seed), Tally()
    cases = CASES[subject](random, corpus(random, bandits))
    for _ in range(count):
        tally.attempt(*next(cases))
    return tally


def fuzz(subject: str, count: int, bandits: int = BANDITS, seed: int = 0) -> Tally:
    """Runs in a new process, so that the cap is on the decoders alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(_run, subject, count, bandits, seed).result()
