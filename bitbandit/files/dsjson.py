"""Vowpal Wabbit's DSJSON as rows of context, action, reward and propensity."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from bitbandit_protocol.errors import Invalid

Json = dict[str, Any]
_NAMING_KEYS = ("_tag", "id", "Id", "name")


def is_decision(line: object) -> bool:
    return isinstance(line, dict) and isinstance(line.get("c"), dict) and "_multi" in line["c"]


def rows_of(source: str, lines: Mapping[int, Any], wanted: Sequence[str]) -> dict[int, Json]:
    """A feature that is `wanted` gets a column too. Lines of other kinds are left out."""
    rows = {}
    for number, line in lines.items():
        if is_decision(line):
            try:
                rows[number] = _row(line, wanted)
            except (LookupError, TypeError, AttributeError):
                raise Invalid(
                    f"{source}: row {number} needs a number in _label_cost, and an action of "
                    "_multi in _labelIndex or a"
                ) from None
    return rows


def _row(line: Json, wanted: Sequence[str]) -> Json:
    shared, row = line["c"], {"id": line.get("AgentId")}
    chosen = line["_labelIndex"] if "_labelIndex" in line else line["a"][0] - 1
    features = dict(_flattened(shared))
    context: Json | str = features
    if shared.keys() == {"context", "_multi"} and all(k[:1] == "f" for k in shared["context"]):
        features = {key[1:]: value for key, value in shared["context"].items()}
        context = features.get("", features)
        row["round"] = str(line.get("EventId")).partition("-")[0]
    has_label = "_label_cost" in line and not line.get("_skipLearn")
    return (
        {name: features[name] for name in wanted if name in features}
        | row
        | {
            "context": context,
            "action": _name(dict(enumerate(shared["_multi"]))[chosen], chosen),
            "reward": 0 - line["_label_cost"] if has_label else None,
            "propensity": line.get("_label_probability", (line.get("p") or [None])[0]),
            "reward_status": "given" if has_label else "waiting",
        }
    )


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Namespaces become prefixes. Keys that start with an underscore are not features."""
    if isinstance(value, list):
        for place, each in enumerate(value):
            yield from _flattened(each, path if isinstance(each, dict) else f"{path}.{place}")
    elif isinstance(value, dict):
        for key, each in value.items():
            if not key.startswith("_"):
                yield from _flattened(each, f"{path}.{key}" if path else key)
    else:
        yield path, value


def _name(action: Json, place: int) -> str:
    """Its tag or id, or else its only feature, or else all of them."""
    features = dict(_flattened(action))
    by_key = {path.rpartition(".")[2]: value for path, value in features.items()} | action
    if names := [by_key[key] for key in _NAMING_KEYS if isinstance(by_key.get(key), str | int)]:
        return str(names[0])
    if len(features) > 1:
        return to_json(dict(sorted(features.items()))).decode()
    return str(next(iter(features.values()), place))
