"""Path parameters that both APIs use."""

from typing import Annotated

from fastapi import Path

from bitbandit_protocol.limits import MAX_ROUND

# Any text that a database can look up: a name that no bandit could have is just unknown.
BanditName = Annotated[str, Path(pattern=r"^[^\x00]+$", examples=["ads"])]
RoundNumber = Annotated[int, Path(ge=-MAX_ROUND, le=MAX_ROUND, examples=[1])]
