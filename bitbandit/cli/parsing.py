"""Two things that Click lacks: options passed as one value, and options with several values."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import click

Callback = Callable[..., None]
Decorator = Callable[[Callback], Callback]


def bundle(name: str, build: Callable[..., object], *options: Decorator) -> Decorator:
    """Add `options` to a command, which receives `build(...)` of them as its argument `name`."""
    wanted = inspect.signature(build).parameters.keys()

    def decorate(command: Callback) -> Callback:
        @functools.wraps(command)
        def with_bundle(**given: Any) -> None:
            parts = {key: given.pop(key) for key in wanted & given.keys()}
            command(**given, **{name: build(**parts)})

        decorated: Callback = with_bundle
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


class ListOption(click.Option):
    """Takes every word up to the next option. It needs `multiple=True` and a `ListCommand`."""


class ListCommand(click.Command):
    """Reads `--bits 1 2` as `--bits 1 --bits 2`, since a Click option takes a fixed count."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lists = {flag for each in self.params if isinstance(each, ListOption) for flag in each.opts}
        words: list[str] = []
        flag = ""
        for word in args:
            if word.startswith("-"):
                flag = word.partition("=")[0]
            elif flag in lists and words[-1] != flag:
                words.append(flag)
            words.append(word)
        return super().parse_args(ctx, words)
