"""Simulates items: arms that have features and differ from round to round.

A round offers either fresh feature vectors, or a random part of a catalogue whose items may be born and retired.
"""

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

_ROWS_AT_ONCE = 4096  # the most (context, option) pairs in one call of a reward function
_FIXED_ARM_KEYS = ("features", "arm_features", "intercept", "theta", "random_walk")  # refused with items


@lru_cache(maxsize=2)
def _numbered_ids(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


class _Items(Spec):
    """The settings that both kinds of items share."""

    features: Annotated[int, Field(ge=1, le=1000)] = 8
    """The number of features of an option. Its feature vector is drawn uniformly from the unit sphere."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"a{k + 1}" for k in range(self.features))


class FreshSpec(_Items):
    """Every round offers K new feature vectors, which have no ids."""

    kind: Literal["fresh"] = "fresh"

    def check(self, n_arms: int, n_rounds: int) -> None:
        if n_arms > MAX_OFFERED:
            raise refuse("kind", f"a round may offer at most {MAX_OFFERED:,} options. Lower K.")

    def outline(self, n_arms: int, n_rounds: int) -> ItemsOutline:
        return ItemsOutline(_numbered_ids(n_arms), self.names, n_arms, anonymous=True)

    def option_sampler(self, outline: ItemsOutline, n_arms: int, streams: Streams) -> OptionSampler:
        """Return a function that draws new options for each round."""
        catalogue = Catalogue.of_slots(n_arms, self.names)
        rng = streams("offers")

        def draw(chunk: Offers, rounds: Ints) -> tuple[Offers, Floats | float]:
            options = on_sphere(rng, len(chunk), n_arms, self.features)
            return Offers(chunk.contexts, catalogue, raw=chunk.raw, options=options), 0.0

        return draw


class CatalogueSpec(_Items):
    """A catalogue of items, of which K are live at a time. Each has an id and fixed features."""

    kind: Literal["catalogue"] = "catalogue"
    offered: Annotated[int, Field(ge=2, le=MAX_OFFERED)] | None = None
    """How many of the live items each round offers, drawn at random. By default, all."""
    lifetime: PositiveInt | None = None
    """How many rounds an item lives. The oldest retires as a new one is born. By default, items live for ever."""
    appeal: NonNegativeFloat = 0.0
    """The standard deviation of each item's own effect, which its features do not explain. In log-odds for clicks."""

    def _n_born(self, n_arms: int, rounds: Ints) -> Ints:
        """Return how many items have joined the first K by each round, which is the index of the oldest live item."""
        return rounds * n_arms // self.lifetime if self.lifetime else np.zeros_like(rounds)

    def _n_items(self, n_arms: int, n_rounds: int) -> int:
        """Return the number of items over the whole run."""
        return n_arms + int(self._n_born(n_arms, np.array([n_rounds - 1]))[0])

    def check(self, n_arms: int, n_rounds: int) -> None:
        most = min(n_arms, MAX_OFFERED)
        if (self.offered or n_arms) > most:
            raise refuse("offered", f"a round may offer at most {most:,} of the {n_arms:,} live items.")
        n_items = self._n_items(n_arms, n_rounds)
        if n_items > MAX_ITEMS:
            reason = f"the run would have {n_items:,} items, and the limit is {MAX_ITEMS:,}."
            raise refuse("lifetime", f"{reason} Raise it, or lower K or T.")

    def outline(self, n_arms: int, n_rounds: int) -> ItemsOutline:
        return ItemsOutline(
            _numbered_ids(self._n_items(n_arms, n_rounds)), self.names, self.offered or n_arms
        )

    def option_sampler(self, outline: ItemsOutline, n_arms: int, streams: Streams) -> OptionSampler:
        """Draw the catalogue, and return a function that picks each round's options among the live items."""
        n_items = len(outline.ids)
        rng = streams("offers")
        order = np.arange(n_arms)
        features = on_sphere(streams("items"), n_items, self.features)
        catalogue = Catalogue(outline.ids, features, self.names, items=True)
        appeal = streams("appeal").normal(0, self.appeal, n_items)

        def draw(chunk: Offers, rounds: Ints) -> tuple[Offers, Floats | float]:
            offered = np.tile(np.arange(outline.offered), (len(chunk), 1))
            if outline.offered < n_arms:
                _draw_distinct(order, rng.random(offered.shape), offered)
            offered += self._n_born(n_arms, rounds)[:, None]
            return Offers(chunk.contexts, catalogue, offered, chunk.raw), appeal[offered]

        return draw


@compiled
def _draw_distinct(order: Ints, uniforms: Floats, drawn: Ints) -> None:
    """Fill each row of `drawn` with a sample from `order` without replacement, by a partial Fisher-Yates shuffle.

    The shuffle is uniform from any starting order, so `order` is permuted in place and never reset.
    """
    for row in range(len(drawn)):
        for slot in range(drawn.shape[1]):
            other = slot + int(uniforms[row, slot] * (len(order) - slot))
            order[slot], order[other] = order[other], order[slot]
            drawn[row, slot] = order[slot]


ItemsSpec = Annotated[CatalogueSpec | FreshSpec, Field(discriminator="kind"), default_kind("catalogue")]
OptionSampler = Callable[[Offers, Ints], tuple[Offers, Floats | float]]
"""Takes a chunk that has only contexts, and its round numbers. Returns it with options, and their hidden appeal."""


def check_reward(reward: RewardSpec) -> None:
    """Refuse reward settings that make sense only for fixed arms."""
    if reward.kind in ("beta", "arms", "wheel"):
        raise refuse("kind", "this reward is for fixed arms. With `items`, use any but beta, arms and wheel.")
    if isinstance(reward, LinearRewardSpec | LogisticRewardSpec):
        for key in reward.plain(defaults=False).keys() & _FIXED_ARM_KEYS:
            raise refuse(key, "with `items`, φ is the option's features times the context and a constant 1.")
    if isinstance(getattr(getattr(reward, "noise", None), "sd", None), tuple):
        raise refuse("noise", "with `items`, give one standard deviation for all.")


def _draw_surface(
    reward: RewardSpec, d: int, m: int, cache: Cache, streams: Streams
) -> Callable[[Offers], Floats]:
    """Draw the function from offers to their (n, width) expected rewards, or log-odds for clicks, before appeal.

    A context x has d features and an option a has m. The linear and logistic rewards use θᵀ((x, 1) ⊗ a), for a random
    θ of length 1. Any other reward is a one-armed function of the concatenation (x, a).
    """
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
    draw_options: OptionSampler,
    outline: ItemsOutline,
    reward: RewardSpec,
    cache: Cache,
    streams: Streams,
    n_rounds: int,
) -> Iterator[Rounds]:
    """Yield one replication's rounds, by adding options and their rewards to chunks that have only `contexts`.

    Any after the first `n_rounds` are test rounds, in which no more items are born.
    """
    m = len(outline.features)
    step = rounds_in_chunk(outline.offered, m)
    sampler = reward.sampler()
    noise_rng = streams("noise")
    surface = None
    n_drawn = 0
    for chunk in contexts:
        if surface is None:
            surface = _draw_surface(reward, chunk.contexts.shape[1], m, cache, streams)
        for start in range(0, len(chunk), step):
            part = chunk[start : start + step]
            offers, appeal = draw_options(
                part, np.arange(n_drawn, n_drawn + len(part)).clip(max=n_rounds - 1)
            )
            n_drawn += len(part)
            expected = surface(offers) + appeal
            if reward.kind == "logistic":
                expected = expit(expected)
            if sampler:
                yield Rounds(offers, sampler(expected, noise_rng), expected)
            else:
                yield Rounds(offers, expected)
