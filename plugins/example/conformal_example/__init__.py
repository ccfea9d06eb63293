from collections.abc import Callable

import conformal_core as cc
from conformal_example.halves import Halves
from conformal_example.laplace import Laplace
from conformal_example.long_or_short import LongOrShort
from conformal_example.votes import Votes
from conformal_example.weekend import Weekend


@cc.hookimpl
def conformal_register(register: Callable[[type], None]) -> None:
    for plugin in Laplace, Votes, LongOrShort, Halves, Weekend:
        register(plugin)
