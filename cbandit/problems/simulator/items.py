"""Arms that change: fresh vectors, a random part of a catalogue, and items that are born and retired."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt
from scipy.special import expit

from cbandit.core.arrays import Floats, Ints
from cbandit.core.cache import Cache
from cbandit.core.compiling import compiled
from cbandit.core.offers import MAX_ITEMS, MAX_OFFERED, Catalogue, Offers, Rounds, rounds_in_chunk
from cbandit.core.outline import ItemsOutline
from cbandit.core.settings import Spec, default_kind, refuse
from cbandit.core.streams import Streams
from cbandit.problems.simulator.curved import on_sphere
from cbandit.problems.simulator.rewards import LinearRewardSpec, LogisticRewardSpec, RewardInputs, RewardSpec

_ROWS_AT_ONCE = 4096
_OF_FIXED_ARMS = ("features", "arm_features", "intercept", "theta", "random_walk")


@lru_cache(maxsize=2)
def _numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


class _Items(Spec):
    features: Annotated[int, Field(ge=1, le=1000)] = 8
    """The length of an option's vector of features, which is uniform on the unit sphere."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"a{k + 1}" for k in range(self.features))


class FreshSpec(_Items):
    kind: Literal["fresh"] = "fresh"
    """Every round offers K new vectors, which have no ids."""

    def check(self, n_arms: int, n_rounds: int) -> None:
        if n_arms > MAX_OFFERED:
            raise refuse("kind", f"a round may offer at most {MAX_OFFERED:,} options. Lower K.")

    def outline(self, n_arms: int, n_rounds: int) -> ItemsOutline:
        return ItemsOutline(_numbered(n_arms), self.names, n_arms, anonymous=True)

    def offering(self, outline: ItemsOutline, n_arms: int, streams: Streams) -> Offering:
        catalogue, rng = Catalogue.of_slots(n_arms, self.names), streams("offers")

        def offer(bare: Offers, rounds: Ints) -> tuple[Offers, Floats | float]:
            options = on_sphere(rng, len(bare), n_arms, self.features)
            return Offers(bare.contexts, catalogue, raw=bare.raw, options=options), 0.0

        return offer


class CatalogueSpec(_Items):
    kind: Literal["catalogue"] = "catalogue"
    """K items are live at a time. Each has an id and fixed features."""
    offered: Annotated[int, Field(ge=2, le=MAX_OFFERED)] | None = None
    """How many of the live items each round offers, drawn at random. By default, all."""
    lifetime: PositiveInt | None = None
    """The rounds that an item lives. The oldest retires as a new one is born. By default, for ever."""
    appeal: NonNegativeFloat = 0.0
    """The standard deviation of what an item pays beyond its features: in log-odds, for clicks."""

    def _born(self, n_arms: int, rounds: Ints) -> Ints:
        """The items born by these rounds, which is also the place of the oldest live one."""
        return rounds * n_arms // self.lifetime if self.lifetime else np.zeros_like(rounds)

    def _size(self, n_arms: int, n_rounds: int) -> int:
        return n_arms + int(self._born(n_arms, np.array([n_rounds - 1]))[0])

    def check(self, n_arms: int, n_rounds: int) -> None:
        if (self.offered or n_arms) > (most := min(n_arms, MAX_OFFERED)):
            raise refuse("offered", f"a round may offer at most {most:,} of the {n_arms:,} live items.")
        if (size := self._size(n_arms, n_rounds)) > MAX_ITEMS:
            reason = f"the run would have {size:,} items, and the limit is {MAX_ITEMS:,}."
            raise refuse("lifetime", f"{reason} Raise it, or lower K or T.")

    def outline(self, n_arms: int, n_rounds: int) -> ItemsOutline:
        return ItemsOutline(_numbered(self._size(n_arms, n_rounds)), self.names, self.offered or n_arms)

    def offering(self, outline: ItemsOutline, n_arms: int, streams: Streams) -> Offering:
        size, rng, order = len(outline.ids), streams("offers"), np.arange(n_arms)
        features = on_sphere(streams("items"), size, self.features)
        catalogue = Catalogue(outline.ids, features, self.names, items=True)
        appeal = streams("appeal").normal(0, self.appeal, size)

        def offer(bare: Offers, rounds: Ints) -> tuple[Offers, Floats | float]:
            offered = np.tile(np.arange(outline.offered), (len(bare), 1))
            if outline.offered < n_arms:
                _draw_distinct(order, rng.random(offered.shape), offered)
            offered += self._born(n_arms, rounds)[:, None]
            return Offers(bare.contexts, catalogue, offered, bare.raw), appeal[offered]

        return offer


@compiled
def _draw_distinct(order: Ints, uniforms: Floats, drawn: Ints) -> None:
    """The first steps of a Fisher-Yates shuffle for each row, which may start from any order."""
    for row in range(len(drawn)):
        for slot in range(drawn.shape[1]):
            other = slot + int(uniforms[row, slot] * (len(order) - slot))
            order[slot], order[other] = order[other], order[slot]
            drawn[row, slot] = order[slot]


ItemsSpec = Annotated[CatalogueSpec | FreshSpec, Field(discriminator="kind"), default_kind("catalogue")]
Offering = Callable[[Offers, Ints], tuple[Offers, Floats | float]]
"""Some rounds' contexts and numbers to their offers, and each option's hidden appeal."""


def check_reward(reward: RewardSpec) -> None:
    if reward.kind in ("beta", "arms", "wheel"):
        raise refuse("kind", "this reward is for fixed arms. With `items`, use any but beta, arms and wheel.")
    if isinstance(reward, LinearRewardSpec | LogisticRewardSpec):
        for key in reward.plain(defaults=False).keys() & _OF_FIXED_ARMS:
            raise refuse(key, "with `items`, φ is the option's features times the context and a constant 1.")
    if isinstance(getattr(getattr(reward, "noise", None), "sd", None), tuple):
        raise refuse("noise", "with `items`, give one standard deviation for all.")


def _surface(
    reward: RewardSpec, d: int, m: int, cache: Cache, streams: Streams
) -> Callable[[Offers], Floats]:
    """Offers to (n, width) expected rewards, or for clicks their log-odds, before any appeal."""
    rng = streams("surface")
    if isinstance(reward, LinearRewardSpec | LogisticRewardSpec):
        theta = on_sphere(rng, (d + 1) * m).reshape(d + 1, m)
        offset, scale = (reward.offset, reward.scale) if reward.kind == "logistic" else (0.0, 1.0)

        def bilinear(offers: Offers) -> Floats:
            slopes = scale * (offers.contexts @ theta[:-1] + theta[-1])
            return np.asarray(offset + (offers.option_features @ slopes[:, :, None])[:, :, 0])

        return bilinear
    function = reward.reward_function(RewardInputs(1, d + m, None, cache, rng))

    def of_pairs(offers: Offers) -> Floats:
        options = offers.option_features.reshape(-1, m)
        pairs = np.hstack([np.repeat(offers.contexts, offers.width, axis=0), options])
        parts = np.split(pairs, range(_ROWS_AT_ONCE, len(pairs), _ROWS_AT_ONCE))
        return np.concatenate([function(part, part) for part in parts]).reshape(len(offers), -1)

    return of_pairs


def item_chunks(
    contexts: Iterable[Offers],
    offering: Offering,
    outline: ItemsOutline,
    reward: RewardSpec,
    cache: Cache,
    streams: Streams,
) -> Iterator[Rounds]:
    """`contexts` are chunks of rounds whose options are still to be drawn."""
    m, drawn, surface = len(outline.features), 0, None
    step, sampler, noise_rng = rounds_in_chunk(outline.offered, m), reward.sampler(), streams("noise")
    for chunk in contexts:
        surface = surface or _surface(reward, chunk.contexts.shape[1], m, cache, streams)
        for start in range(0, len(chunk), step):
            bare = chunk[start : start + step]
            offers, appeal = offering(bare, np.arange(drawn, drawn := drawn + len(bare)))
            expected = surface(offers) + appeal
            expected = expit(expected) if reward.kind == "logistic" else expected
            yield (
                Rounds(offers, sampler(expected, noise_rng), expected)
                if sampler
                else Rounds(offers, expected)
            )
