"""Contexts given as objects. An object's name is its JSON text with the keys in order."""

from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from protocol.errors import Invalid
from protocol.limits import MAX_FEATURE_MAGNITUDE, MAX_FEATURES
from protocol.names import as_name

Features = dict[str, str | float | bool]


def name_of_features(features: dict[Any, Any], numeric: bool) -> str:
    """Strings and booleans are categories, numbers are quantities, and null is left out."""
    if len(features) > MAX_FEATURES:
        raise Invalid(f"it has {len(features)} features, and the limit is {MAX_FEATURES}")
    checked: Features = {}
    for key, value in features.items():
        if isinstance(value, np.generic):
            value = value.item()
        kind = type(value)
        if kind is float or kind is int:
            if not numeric:
                raise Invalid(
                    f'the feature {key!r:.40} is a number, which needs learner "linear"; '
                    "send it as a string to make it a category"
                )
            if not abs(value) <= MAX_FEATURE_MAGNITUDE:
                raise Invalid(f"the feature {key!r:.40} is not within ±{MAX_FEATURE_MAGNITUDE:g}")
            checked[as_name(key)] = float(value)
        elif value is not None:
            checked[as_name(key)] = value if kind is bool else as_name(value)
    return to_json(dict(sorted(checked.items()))).decode()


def features_of_name(name: str) -> Features:
    """The object behind a name. A plain name is one categorical feature."""
    if name.startswith("{"):
        try:
            features: Features = from_json(name, allow_inf_nan=False)
        except ValueError:
            return {"": name}
        if all(
            type(value) in (str, bool)
            or (type(value) is float and abs(value) <= MAX_FEATURE_MAGNITUDE)
            for value in features.values()
        ):
            return features
    return {"": name}
