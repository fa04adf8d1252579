"""Writes the opening of a log's verdict in plain words: what to do, the gain, and what could overturn it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cbandit.core.amounts import Units, plural_of
from cbandit.core.conclusion import Gain
from cbandit.core.policy_names import LOGGED, is_single_arm
from cbandit.core.wording import joined
from cbandit.logs.corrections import standing
from cbandit.logs.phrases import allocation_text, arm_name, limit_text, percent, settling_text
from cbandit.logs.pooling import Pooled, beats
from cbandit.logs.records import LogFacts, Pending, Sensitivity, Turn

_SMALL_SPREAD = 0.2
"""A reward whose standard deviation is about this or less is given for every 1,000 rows, as clicks are."""
_MOST_HARMS = 2
"""The opening names at most this many harmful arms."""


def columns_text(sensitivity: Sensitivity) -> str:
    return joined([repr(name) for name in sensitivity["columns"]])


def outcome_weights(facts: LogFacts) -> dict[str, float]:
    """Return the weight of each other outcome that counts in the reward."""
    return {name: known["weight"] for name, known in facts.get("outcomes", {}).items() if known["weight"]}


@dataclass(frozen=True)
class Opening:
    """The plain words for one log's pooled results."""

    pooled: Pooled
    facts: LogFacts

    @cached_property
    def _subject(self) -> str:
        return self.facts.get("subject", "row")

    @cached_property
    def units(self) -> Units:
        facts = self.facts
        plural = plural_of(facts["reward"])
        is_binary = facts.get("binary", False)
        logged = self.pooled.estimator("dr")
        spread = float(logged["high"][LOGGED] - logged["low"][LOGGED]) / 4 * facts["rows"] ** 0.5
        is_rate = is_binary or spread < _SMALL_SPREAD
        counted = [*map(repr, outcome_weights(facts)), *(["costs"] if facts["costs"] else [])]
        suffix = f", counting {joined(counted)}" if counted else ""
        measure = plural or (f"cases of {facts['reward']!r}" if is_binary else f"in {facts['reward']!r}")
        return Units(measure, bool(plural) or is_binary, self._subject, is_rate, facts["sign"], suffix)

    def _name(self, policy: str) -> str:
        if policy == LOGGED:
            return "what was done"
        if policy in self.pooled.families.candidates:
            return f"your candidate {policy}"
        return f"{arm_name(policy)} for all" if is_single_arm(policy) else policy

    def advice(self, winner: str | None, candidate: str | None, since: str | None) -> list[str]:
        """Return what to do, and then how. A `candidate` is advised in the winner's place.

        `since` is the time from which the advice follows the rows, if it does not follow them all.
        """
        pooled = self.pooled
        sensitivity = self.facts.get("sensitivity")
        conditions = f", going by the rows from {since} on" if since else ""
        if sensitivity and not sensitivity["gives_away"]:
            verb = "was" if len(sensitivity["columns"]) == 1 else "were"
            conditions += f", but only if {columns_text(sensitivity)} {verb} known before the action"
        if candidate:
            rival = winner if winner and beats(pooled, candidate, winner) else pooled.rival
            how = [f"It is shown to beat {self._name(rival)}."]
            if winner:
                how.append(
                    f"Apply it yourself: cbandit recommend follows {winner}, the best of the other policies."
                )
            return [f"Use your candidate {candidate}{conditions}.", " ".join(how)]
        if winner is None:
            return [
                f"Keep to what you do now{conditions}.",
                "Every policy that was tried is worse, or cannot be judged.",
            ]
        acting = pooled.acts_as(winner)
        if acting == pooled.baseline:
            action = f"treat nobody: give {arm_name(acting)} to every {self._subject}"
        elif is_single_arm(acting):
            action = f"give {arm_name(acting)} to every {self._subject}"
        else:
            action = f"use the policy {winner}"
        how = []
        if not is_single_arm(acting):
            how.append(allocation_text(pooled, winner))
            if pooled.is_rationed:
                how.append(f"That is within {limit_text(pooled)}.")
            how.append(f"To get its choice for each new {self._subject}, use cbandit recommend.")
            best = pooled.best_arm
            if best and not pooled.is_rationed and self._is_proven(best) and not beats(pooled, acting, best):
                how.append(f"Giving {arm_name(best)} to all is simpler, and is not shown to be any worse.")
        if self._is_proven(acting) or acting == pooled.favourite == pooled.best_arm:
            headline = f"{action[0].upper()}{action[1:]}{conditions}."
        else:
            headline = f"The best guess is to {action}{conditions}. It is not proven."
            if not self.facts.get("sequential"):
                how.append(
                    "If you will evaluate this log again as it grows, use --sequential, or luck will pass for proof."
                )
        return [headline, *filter(None, [" ".join(how).strip()])]

    def _is_proven(self, policy: str) -> bool:
        """Return whether a policy is shown to be worth adopting or, if it is one arm, to beat every other arm."""
        pooled = self.pooled
        others = [arm for arm in pooled.arms if arm != policy]
        beats_all = (
            is_single_arm(policy) and bool(others) and all(beats(pooled, policy, arm) for arm in others)
        )
        return beats_all or beats(pooled, policy, pooled.rival)

    def gains(self, winner: str | None, candidate: str | None) -> list[Gain]:
        """Return the advised policy's gains over its rivals, any arm's harm, and each candidate's gain."""
        pooled = self.pooled
        acting = winner and pooled.acts_as(winner)
        advised = candidate or acting
        pairs = []
        if advised:
            pairs += [(advised, rival) for rival in self._rivals(advised, acting)]
        if pooled.baseline:
            harmful = pooled.harmful[-_MOST_HARMS:]
            pairs = [pair for pair in pairs if pair[0] != pooled.baseline or pair[1] not in harmful]
            pairs += [(arm, pooled.baseline) for arm in harmful]
            if pooled.is_rationed and not (advised and beats(pooled, advised, pooled.baseline)):
                pairs += [(name, pooled.baseline) for name in pooled.proven_within_budget[:1]]
        if advised and not is_single_arm(advised) and not pooled.is_rationed and len(pooled.arms) == 2:
            pairs.append((pooled.arms[0], pooled.arms[1]))  # the question that an A/B test was run to answer
        pairs += [(name, pooled.rival) for name in pooled.families.candidates]
        gains = [self._gain(policy, other, policy == advised) for policy, other in dict.fromkeys(pairs)]
        if advised and not is_single_arm(advised):
            gains.append(self._gain_over_random_targeting(advised))
        return [gain for gain in gains if gain]

    def _rivals(self, advised: str, winner: str | None = None) -> list[str]:
        """Return what the advised policy is set against, the most telling first. `winner` is for a candidate."""
        pooled = self.pooled
        arms = [
            arm
            for arm in pooled.arms
            if arm in pooled.supported and arm not in (advised, *pooled.over_budget)
        ]
        rivals = [pooled.baseline, winner, *arms[:1], pooled.reference]
        # An A/B test's owner asks first about the other arm, and a policy's about what is done now.
        rivals.insert(len(rivals) if is_single_arm(advised) else 1, pooled.rival)
        return [rival for rival in rivals if rival and rival != advised]

    def _gain(self, policy: str, other: str, is_advised: bool) -> Gain | None:
        """Word one comparison. Returns None if it was not made, or if the two policies act alike."""
        pooled = self.pooled
        found = None if policy == other else pooled.gain(policy, other)
        if found is None or found["low"] == found["high"]:
            return None
        gain, low, high = found.iloc[:3]
        figure, interval = self.units.amount(gain, low, high)
        level = self.facts["sign"] * pooled.estimator("dr")["value"][other]
        if not self.units.suffix and low * high > 0 and 0 < abs(gain) < 10 * level:
            figure += f" ({self.facts['sign'] * gain / level:+.{int(abs(gain) < level / 10)}%})"
        if low > 0:
            outcome = f"That is proven (95% interval: {interval})."
        elif high < 0:
            outcome = "It is proven to do harm" if other == pooled.baseline else "It is proven to be worse"
            outcome += f" (95% interval: {interval})."
        else:
            outcome = f"That is not proven (95% interval: {interval})."
            if is_advised and gain > 0 and not self._is_proven(policy) and other in self._rivals(policy)[:1]:
                outcome += f" {settling_text(pooled, policy, other, self.facts['rows'])}"
        over = (
            f"against {self._name(other)}"
            if is_advised
            else f"{self._name(policy)}, against {self._name(other)}"
        )
        return Gain(over if over.startswith(policy) else over[0].upper() + over[1:], figure, outcome.strip())

    def _gain_over_random_targeting(self, policy: str) -> Gain | None:
        leads = self.pooled.lead_over_random_targeting(policy)
        if leads is None:
            return None
        figure, interval = self.units.amount(*leads)
        outcome = {1: "That is proven", 0: "That is not proven", -1: "It is proven to be worse"}[
            standing(leads)
        ]
        share = percent(self.pooled.budget)
        over = f"Treating the {share} that it ranks highest, against {share} at random"
        return Gain(over, figure, f"{outcome} (95% interval: {interval}).")

    def on_sensitivity(self, found: Sensitivity) -> str:
        """Name the columns that the comparison of two arms rests on, and give the answer both ways."""
        it, was = ("it", "was") if len(found["columns"]) == 1 else ("they", "were")
        first, second = map(arm_name, found["arms"])
        adjusted = found["adjusted"]
        without = found["without"]
        if standing(without) < 0 and standing(adjusted) <= 0:  # speak of the arm that may be the better one
            first, second = second, first
            adjusted, without = ([-value, -high, -low] for value, low, high in (adjusted, without))

        def answer(interval: list[float]) -> str:
            if np.isnan(interval[0]):
                return "cannot be judged"
            return "gives {} (95% interval: {})".format(*self.units.amount(*interval))

        if found["gives_away"]:
            opening = f"The action is all but given away by {columns_text(found)}."
        else:
            opening = f"The conclusion rests on {columns_text(found)}, in which the arms differ."
        return (
            f"{opening} If {it} {was} known before the action, {first} against {second} {answer(adjusted)}. If "
            f"{it} {was} recorded afterwards, the same comparison {answer(without)}: in that case run again "
            f"with {columns_text(found)} left out by --drop."
        )

    def on_turn(self, turn: Turn, is_followed: bool) -> str:
        """Say what stopped working and when, and whether the advice follows the rows since then."""
        what = (
            f"Giving {arm_name(turn['policy'])} to all"
            if turn["policy"]
            else "The personalising that had paid"
        )
        size = max(
            abs(turn["before"]), abs(turn["after"])
        )  # the interval below only sets the units and the digits
        before, after = (
            self.units.amount(gain, size / 2, size)[0] for gain in (turn["before"], turn["after"])
        )
        sentence = (
            f"{what} stopped working at about {turn['label']}. Against a random choice it gave {before} until then, "
            f"and {after} since."
        )
        if not is_followed:
            return f"{sentence} The advice goes by the whole log, as you asked, and may not hold now."
        return (
            f"{sentence} So the advice and the trained policies use only the {turn['rows']:,} rows since then. To use "
            "every row, set --whole-log."
        )


def on_pending(pending: Pending) -> str:
    return (
        f"Every arm's rewards fade towards the log's end: from {pending['label']} on they are "
        f"{percent(pending['share'])} of what they were. Outcomes may still be pending, which favours an arm that only "
        "brings them sooner. If so, evaluate again without those rows, or once their outcomes are in."
    )
