"""The budget, in exact decimal arithmetic: 400 agents at 1.1 bits get 55 bytes, not 56."""

from decimal import Decimal
from functools import lru_cache


@lru_cache(maxsize=1024)
def as_decimal(value: float) -> tuple[int, int]:
    """The shortest decimal that reads back as `value`, as digits and places: 1.1 is (11, 1)."""
    decimal = Decimal(repr(value)).normalize()
    places = max(0, -int(decimal.as_tuple().exponent))
    return int(decimal.scaleb(places)), places


@lru_cache(maxsize=1024)
def budget_bytes(agents: int, bits_per_agent: float) -> int:
    digits, places = as_decimal(bits_per_agent)
    return int(-(-agents * digits // (8 * 10**places)))


def index_bits(choices: int) -> int:
    """ceil(log2 choices): the fixed width that can name any one of them."""
    return (choices - 1).bit_length()


def whole_bytes(bits: int) -> int:
    return (bits + 7) // 8
