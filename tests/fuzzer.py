"""Mutated and random messages, under a memory cap: each must be refused or decode validly."""

import multiprocessing
import resource
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random

import numpy as np

from bitbandit_controller.receiver import Receiver
from bitbandit_controller.served_round import ServedRound
from bitbandit_protocol.codes.bits import BitReader, BitWriter, varint
from bitbandit_protocol.codes.prefix_codes import huffman_lengths
from bitbandit_protocol.errors import BudgetOverflow, Refusal
from bitbandit_protocol.link.budgeted import Totals, budgeted_reports, tally_report
from bitbandit_protocol.link.checks import CHECK_BYTES, check_of, digest
from bitbandit_protocol.link.control import (
    MERGE_PREFIX,
    Amendment,
    Bundle,
    ExtendedType,
    Lack,
    LateFrame,
    Position,
    ResumeFrame,
    RetireFrame,
    SetupFrame,
    StateFrame,
    read_answer,
    roster_frame,
)
from bitbandit_protocol.link.format_one import MERGE_PREFIX as FORMAT_ONE_MERGE_PREFIX
from bitbandit_protocol.link.format_one import is_format_one
from bitbandit_protocol.link.frames import FROM_SETUP, AgentsAre, Citation, Header, Kind
from bitbandit_protocol.link.parts import PART_PREFIX, Part, in_parts, whole_of
from bitbandit_protocol.link.reading import read_frame, read_header
from bitbandit_protocol.link.report_frames import Word
from bitbandit_protocol.link.reports import Report, write_reports
from bitbandit_protocol.link.rosters import Joiners, Members, RosterMark
from bitbandit_protocol.link.setup import Setup, StateKind
from bitbandit_protocol.payloads import cluster, indices
from bitbandit_protocol.payloads.codebook import Centroid, Codebook
from bitbandit_protocol.payloads.decoding import decode, first_state, unpack_state
from bitbandit_protocol.payloads.fleet import Fleet
from bitbandit_protocol.payloads.guard import Guard, Patch, one_for_all
from bitbandit_protocol.payloads.membership import read_members, write_members
from bitbandit_protocol.payloads.moves import TABLES, MoveMode, write_moves
from bitbandit_protocol.payloads.raw import write_raw
from bitbandit_protocol.payloads.shared_round import SharedRound, State
from bitbandit_protocol.roster import Roster
from tests.protocol import format_one_writers as format_one

MEMORY_CAP_BYTES = 2**30
BANDITS = 200
_ROUNDS = 12
# Shares come twice, because two kinds of payload cite them and the indices have eight modes.
_STATE_KINDS = (*StateKind, StateKind.ACTION_SHARES)
# Gaps between rounds, which give every form of header.
_AGES = (1, 1, 1, 1, 3, 4, 64, 200)
_EDGE_NUMBERS = (0, 1, 5, 6, 7, 127, 128, 4096, 4097, 2**16, 2**21, 2**32, 2**62, 2**63 - 1, 2**63)

# A message, and a call that reads it and checks what comes out.
Case = tuple[bytes, Callable[[bytes], None]]


def _citation(setup: Setup, number: int, agents: int, state: State, cited: int) -> Citation:
    return Citation.of(setup.handle, agents, number, cited, state.agents or 0)


def shared_round(setup: Setup, number: int, agents: int, state: State, cited: int) -> SharedRound:
    """`cited` is the round that made `state`, or FROM_SETUP."""
    header_bytes = _citation(setup, number, agents, state, cited).size_bytes
    if setup.format_one:
        header_bytes = len(format_one.header(setup, Kind.RAW, agents, number, cited))
    citation = replace(_citation(setup, number, agents, state, cited), agents=agents)
    return SharedRound.of(setup, number, state, citation, header_bytes)


@dataclass(frozen=True)
class Sample:
    """A valid frame, and the place on the link where it is valid."""

    shared: SharedRound
    cited: int
    kind: Kind
    payload: bytes

    @property
    def frame(self) -> bytes:
        shared = self.shared
        setup, number, agents = shared.setup, shared.round, shared.agents
        if setup.format_one:
            return format_one.header(setup, self.kind, agents, number, self.cited) + self.payload
        citation = _citation(setup, number, agents, shared.state, self.cited)
        return citation.frame(self.kind, self.payload, shared.context)

    def control_frames(self) -> list[bytes]:
        """The set-up, the cited state, and the bandit's end."""
        setup, number = self.shared.setup, self.shared.round
        packed = self.shared.state.packed
        state = StateFrame(setup.handle, setup.version, self.cited or number, packed).pack()
        retire = RetireFrame(setup.handle, setup.token).pack()
        if setup.format_one:
            rest = map(format_one.converted, (state, retire))
            return [format_one.setup_frame(setup, number), *rest]
        resume = ResumeFrame(Position(setup.handle, setup.token, 0, setup.digest, number, 0), 9)
        return [SetupFrame(setup, number).pack(), state, retire if number % 2 else resume.pack()]

    def fleet_frames(self) -> list[bytes]:
        """Ids, members, their bundle, a part of it, an amendment, a late frame and a lack."""
        setup, number, agents = self.shared.setup, self.shared.round, self.shared.agents
        joiners = Joiners.of(
            setup.handle, RosterMark(number, 0, 0), [f"é{n}" for n in range(2 * agents)]
        )
        members = write_members(setup, number, None, joiners.after, np.arange(agents) * 2)
        frames = [roster_frame(joiners), roster_frame(members)]
        lack = Lack.of(ExtendedType.LACKS_IDS, setup.handle, self.frame).pack()
        amended = replace(setup, actions=(*setup.actions[1:], "new"), version=setup.version + 1)
        late = LateFrame(5000, self.frame).pack()
        amendment = Amendment.of(SetupFrame(amended, number), setup).pack()
        return [
            *frames,
            bundle := Bundle(frames).pack(),
            in_parts(bundle, 11)[0],
            amendment,
            late,
            lack,
        ]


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
        state_kind=_STATE_KINDS[handle % len(_STATE_KINDS)],
        format_one=handle % 3 == 0,
        bits_per_agent=random.choice((0.05, 0.5, 1.1, 2.0, 5.0, 12.0)),
        max_frame_bytes=random.choice((None, None, 24, 51)),
        fallback=random.choice((None, None, count - 1)),
        holdout_parts=holdout,
        uniform_actions=tuple(range(0, count, 2)) if holdout else (),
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
    codebook, writer = shared.state.model, BitWriter(shared.allowance_bytes)
    if change:
        old, codebook = codebook, codebook.read_change(reader := BitReader(change))
        rest = reader.bits[8 * len(old.pending) : reader.position]
        writer.write_bits(rest[: writer.free_bits])
    clusters = np.full(shared.agents, codebook.default)
    for agent in range(0, shared.agents, 11 if codebook.sparse else 1):
        clusters[agent] = random.randrange(len(codebook.centroids))
    if codebook.sparse:
        format_one.write_sparse_indices(writer, codebook, clusters)
    else:
        cluster.write_indices(writer, shared, codebook, clusters)
    return writer.to_bytes()


def _guarded_payload(random: Random, shared: SharedRound) -> bytes:
    def flags(count: int, share: float) -> np.ndarray:
        return np.array([random.random() < share for _ in range(count)], bool)

    count = shared.action_count
    patch = Patch(random.randrange(count), flags(shared.agents, 0.03))
    is_open = flags(count, 0.9) | (np.arange(count) == 0) if random.random() < 0.7 else None
    kind = random.choice((Kind.TRELLIS, Kind.MOVES if shared.state.fleet else Kind.CLUSTER))
    guard = Guard(kind, is_open, flags(len(shared.setup.uniform_actions), 0.9), (patch,))
    if len(packed := guard.pack(shared.setup)) >= shared.allowance_bytes:
        return one_for_all(shared, 0) if shared.allowance_bytes else packed
    return packed + _payload(random, guard.inside(shared, len(packed)), kind, b"")


def _payload(random: Random, shared: SharedRound, kind: Kind, change: bytes) -> bytes:
    if kind == Kind.GUARDED:
        return _guarded_payload(random, shared)
    if kind in (Kind.CLUSTER, Kind.CHANGE) and isinstance(shared.state.model, Codebook):
        return _cluster_payload(random, shared, change if kind == Kind.CHANGE else b"")
    if kind == Kind.TRELLIS:
        return random.randbytes(shared.allowance_bytes)
    if kind == Kind.PRESET:
        return format_one.PRESET_PAYLOAD
    if kind == Kind.RAW and not shared.setup.format_one and random.random() < 0.5:
        return b""
    draws = np.array([random.random() ** 8 for _ in range(shared.agents)])
    if kind == Kind.MOVES:
        mode = MoveMode(random.randrange(7), random.choice(TABLES), random.random() < 0.2)
        places = (draws > 0.3).nonzero()[0]
        return write_moves(shared, mode, places, places % (shared.action_count + 1))
    if kind == Kind.CLUSTER:
        mode = indices.Mode(random.choice(list(indices.Table)), random.random() < 0.5)
        clusters = (draws * (shared.action_count + 1)).astype(np.int64)
        return indices.write_indices(shared, mode, clusters)[0]
    write = write_raw if kind == Kind.RAW else format_one.exact_payload
    return write(shared, (draws * shared.action_count).astype(np.int64))


def corpus(random: Random, bandits: int) -> list[Sample]:
    """Runs of rounds of every kind. They use more of the format than the encoders choose to.

    Every third bandit is in format 1.
    """
    samples: list[Sample] = []
    for handle in range(1, bandits + 1):
        setup = _setup(random, handle)
        state, change, cited = first_state(setup), b"", FROM_SETUP
        while len(samples) < handle * _ROUNDS:
            number = 1 if cited == FROM_SETUP else cited + random.choice(_AGES)
            agents = random.choice((1, 2, 10, 33, 100, 300, *[state.agents or 100] * 3))
            is_fleet = handle % 4 == 1 and not setup.format_one and cited != FROM_SETUP
            if is_fleet and not state.fleet:
                state = replace(state, fleet=Fleet.empty(len(setup.actions)).resized(state.agents))
            shared = shared_round(setup, number, agents, state, cited)
            own = [Kind.TRELLIS, Kind.EXACT if setup.format_one else Kind.CLUSTER]
            own += [Kind.MOVES] * is_fleet + [Kind.GUARDED] * (not setup.format_one)
            if isinstance(model := state.model, Codebook):
                own = [Kind.CHANGE] if model.pending else [Kind.CLUSTER, Kind.CHANGE]
                change = change if model.pending else _change(random, model)
            kind = random.choice(
                [*own * 4, Kind.RAW, Kind.PRESET if setup.format_one else Kind.RAW]
            )
            # Not every kind fits every budget.
            with suppress(BudgetOverflow, Refusal):
                payload = _payload(random, shared, kind, change)
                state = shared.state_after(decode(shared, kind, payload))
                samples.append(Sample(shared, cited, kind, payload))
                cited = number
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


def resealed(sample: Sample, frame: bytes) -> bytes:
    """The frame with a sound check, for the round and the size that its header now gives."""
    if not frame or is_format_one(frame):
        return frame
    if frame[0] >> 3 & 7 == Kind.CONTROL:
        return frame[:-CHECK_BYTES] + check_of(frame[:-CHECK_BYTES])
    first, rest, shared = frame[:1], frame[1 + CHECK_BYTES :], sample.shared
    # A header is read only if its parity is even, which any context gives.
    frame = first + check_of(first + rest) + rest
    try:
        header = Header.read(frame)
    except Refusal:
        return frame
    state = first_state(shared.setup) if header.citation.state_age is None else shared.state
    number = next(iter(header.possible_rounds(sample.cited)), shared.round)
    agents = header.citation.agents or state.agents or 0
    citation = replace(
        header.citation, agents=agents, agents_are=header.citation.agents_are % AgentsAre.MEMBERS
    )
    context = SharedRound.of(shared.setup, number, state, citation, header.size_bytes).context
    return first + check_of(first + rest, context or 0) + rest


def damaged(random: Random, sample: Sample, frame: bytes) -> bytes:
    """Half get a sound check, or nearly all damage would end in the same refusal."""
    frame = mutated(random, frame)
    return resealed(sample, frame) if random.random() < 0.5 else frame


@dataclass
class _OneState:
    """Holdings that answer every citation with one state, and remember the one that is made."""

    cited: State
    made: State | None = None

    def state(self, setup: Setup, number: int) -> State:
        return self.cited

    def frame(self, number: int) -> None:
        return None

    def keep_state(self, setup: Setup, number: int, state: State) -> None:
        self.made = state

    def members(self, number: int) -> None:
        return None

    def roster(self, mark: RosterMark) -> Roster:
        return Roster(mark)


@contextmanager
def _read_back(subject: str) -> Iterator[None]:
    """What a controller accepts it also stores, and must be able to read again."""
    try:
        yield
    except Refusal as refusal:
        raise AssertionError(f"its {subject} cannot be read back: {refusal}") from None


def _read_round(setup: Setup, highest_known: int, state: State, frame: bytes) -> None:
    header, receiver, held = read_header(frame), Receiver([setup], highest_known), _OneState(state)
    served = receiver.decode(receiver.place(header, frame, held), header.kind, frame, held)
    assert served.actions.shape == (header.citation.agents or state.agents,)
    assert 0 <= served.actions.min() <= served.actions.max() < len(setup.actions)
    with _read_back("state"):
        assert unpack_state(setup, held.made.packed).packed == held.made.packed


def _read_frame(sample: Sample, frame: bytes) -> None:
    """A set-up or a state that is accepted must also be safe to decode a round against."""
    setup, number, state = sample.shared.setup, sample.shared.round, sample.shared.state
    if frame.startswith(PART_PREFIX):
        whole_of((part := Part.read(frame)).key, [part.data])
        return
    with suppress(Refusal):
        if isinstance(read_answer(frame), Lack):
            return
    match message := read_frame(frame):
        case Header():
            _read_round(setup, sample.cited, state, frame)
            return
        case Joiners():
            assert len(message.ids) == message.after.size - message.before.size
            return
        case Members():
            assert len(read_members(setup, state.fleet, message).clusters) == message.roster.size
            return
        case SetupFrame():
            with _read_back("set-up"):
                assert read_frame(message.pack()).setup.digest == message.setup.digest
            setup, number, cited = message.setup, message.setup.first_round, FROM_SETUP
            state = first_state(setup)
        case StateFrame():
            state, number, cited = unpack_state(setup, message.packed_state), number + 1, number
        case _:
            return
    # A damaged set-up may name the other format, which lacks some kinds.
    kind = sample.kind if setup.format_one == sample.shared.setup.format_one else Kind.RAW
    shared = shared_round(setup, number, sample.shared.agents, state, cited)
    payload = sample.payload[: max(0, shared.allowance_bytes)]
    with suppress(Refusal):
        _read_round(setup, number - 1, state, Sample(shared, cited, kind, payload).frame)


def frame_cases(random: Random, samples: list[Sample]) -> Iterator[Case]:
    prepared = [(each, each.frame, each.control_frames() + each.fleet_frames()) for each in samples]
    while True:
        sample, frame, controls = random.choice(prepared)
        if random.random() < 0.3:
            (frame,) = random.choices(controls, (5, 5, 1, 2, 2, 1, 1, 2, 1, 1))
        yield damaged(random, sample, frame), partial(_read_frame, sample)


def _served(shared: SharedRound) -> ServedRound:
    return ServedRound(shared.round, shared.setup, b"", np.zeros(shared.agents, int))


def _read_report(shared: SharedRound, data: bytes) -> None:
    rewards = Report.read(data).said(_served(shared)).rewards
    assert rewards.shape == (shared.agents,)
    assert not np.isinf(rewards).any()


def _resealed_report(shared: SharedRound, data: bytes) -> bytes:
    if is_format_one(data):
        return format_one.checked_report(shared.setup, shared.agents, data[:-1])
    body = data[:-CHECK_BYTES]
    return body + check_of(body, digest(shared.setup.token, shared.agents))


def report_cases(random: Random, samples: list[Sample]) -> Iterator[Case]:
    prepared = []
    for shared in (sample.shared for sample in samples):
        many = [random.lognormvariate(0, 2) for _ in range(50)]
        kinds = (
            (1.0,),
            (1.0, 0.5),
            (0.1, -1e99),
            many,
            np.round(many, 2),
            np.arange(50) / np.arange(3, 53),
        )
        values, zeros, missing = (
            random.choice(kinds),
            random.choice((0, 1, 30)),
            random.choice((0, 0, 1, 30)),
        )
        pool = [*values, *[0.0] * zeros, *[np.nan] * missing]
        rewards = np.array(random.choices(pool, k=shared.agents))
        if shared.setup.format_one:
            reports = [format_one.whole_report(shared.setup, shared.round, rewards)]
        elif random.random() < 0.4:
            unbounded = not 0 <= min(values) <= max(values) <= 1
            budget = {
                "reward_bits_per_agent": random.choice((0.3, 1.5, 6.0)),
                "unbounded_rewards": unbounded,
            }
            shared = replace(shared, setup=replace(shared.setup, **budget))
            reports = [
                *budgeted_reports(_served(shared), rewards)[0],
                tally_report(_served(shared), Totals(1, 1)),
            ]
        else:
            reports = write_reports(_served(shared), rewards, random.choice(list(Word)))
        prepared.append((shared, reports))
    while True:
        shared, reports = random.choice(prepared)
        data = mutated(random, random.choice(reports))
        if random.random() < 0.5:
            data = _resealed_report(shared, data)
        if random.random() < 0.1:
            data = random.choice((MERGE_PREFIX, FORMAT_ONE_MERGE_PREFIX)) + data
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
