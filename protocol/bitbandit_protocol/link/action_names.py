"""A set-up's list of actions: whole, or as runs copied from an earlier list with names between."""

from dataclasses import dataclass, field

from bitbandit_protocol.codes.bits import BitReader, BitWriter

Names = tuple[str, ...]


@dataclass
class _Run:
    start: int = 0
    length: int = 0
    then: list[str] = field(default_factory=list)


def _runs(names: Names, base: Names) -> list[_Run]:
    places, runs = {name: place for place, name in enumerate(base)}, [_Run()]
    for name in names:
        last = runs[-1]
        if (place := places.get(name)) is None:
            last.then.append(name)
        elif not last.then and place == last.start + last.length:
            last.length += 1
        else:
            runs.append(_Run(place, 1))
    return [run for run in runs if run.length or run.then]


def write_names(writer: BitWriter, names: Names, base: Names) -> None:
    for run in _runs(names, base) if base else [_Run(then=list(names))]:
        if base:
            writer.write_varints(run.start, run.length, len(run.then))
        for name in run.then:
            writer.write_text(name)


def read_names(reader: BitReader, count: int, base: Names) -> Names:
    names: list[str] = []
    while left := count - len(names):
        if base:
            start = reader.read_number("run's start", 0, len(base) - 1)
            length = reader.read_number("run's length", 0, min(left, len(base) - start))
            names += base[start : start + length]
            left = reader.read_number("number of new names", int(not length), left - length)
        names += [reader.read_text() for _ in range(left)]
    return tuple(names)
