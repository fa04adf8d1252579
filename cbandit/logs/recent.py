"""Finds the time from which advice must follow a log's recent rows, because what worked earlier has stopped working.

A few simple policies stand in for the winner: each arm while it leads, the greedy policy of the reward model, and one
that is trained on the log's first half. For each cut in time, a policy's doubly robust gain over random choice is E
before the cut and L after it. The policy has stopped working if E is surely above 0, and L is surely below E / 2.
Testing for any fall would raise an alarm whenever business slackens.

If the winner and the other arms fade together, outcomes may simply not be in yet. Then nothing is switched.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import RidgeCV

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.policy_names import ALWAYS
from cbandit.learn.nuisance.folds import cross_fit
from cbandit.logs.estimators import LEAST_ROWS
from cbandit.logs.reading.times import DAY, Times
from cbandit.logs.reading.units import MIN_UNITS
from cbandit.logs.records import Change, Pending, Turn
from cbandit.logs.splitting import Split

_CUTS = 40  # the most times at which the log is cut
_EARLIEST_CUT = 0.15  # as a share of the rows
_LATEST_CUT = 0.96
_WORKED_Z = 3.0
_STOPPED_Z = 2.15
_SEQUENTIAL_Z = 0.7
"""What is added to _STOPPED_Z for a log that is evaluated again and again."""
_MOST_TURNS = 3
_FADED = 0.8
"""Rewards have faded if they are below this share of their earlier mean."""
# The z-scores of that fall: for the winner and for the other arms each, and for the log as a whole.
_FADED_Z = 1.5
_ALL_FADED_Z = 4.0
_MOST_TRAINING_ROWS = 10_000


class _Halves(NamedTuple):
    """A series' mean before and after each cut, (cuts,), with the variances of those means."""

    early: Floats
    late: Floats
    early_variance: Floats
    late_variance: Floats

    def fall(self, share: float = 1.0) -> Floats:
        """Return the z-score of the late mean's being below `share` of the early one."""
        variance = share**2 * self.early_variance + self.late_variance
        return np.asarray((share * self.early - self.late) / np.sqrt(variance))

    @property
    def kept(self) -> Floats:
        """The late mean as a share of the early one, or 1 where that is not positive."""
        return np.where(self.early > 0, self.late / np.where(self.early > 0, self.early, 1), 1)


def find_turn(split: Split, change: Change | None) -> tuple[Turn | None, Pending | None]:
    """Return the latest turn in a log, or else any sign that its last outcomes are pending.

    `change` is a change in the arms' order, which is a turn too if it concerns the leader and has lasted.
    """
    times = split.log.times
    if times is None:
        return None, None
    scan = _Scan(split, times, np.arange(len(split.rows)))
    if not len(scan.cuts):
        return None, None
    if pending := scan.pending():
        return None, pending
    turn = None
    for _ in range(_MOST_TURNS):
        found, pending = scan.turn(None if turn else change)
        if found is None:
            break
        turn = found
        scan = _Scan(split, times, np.flatnonzero(times.values[split.rows] >= turn["since"]))
        if not len(scan.cuts):
            break
    return turn, pending


@dataclass(frozen=True)
class _Scan:
    """A search for a turn among some `rows` of a split."""

    split: Split
    times: Times
    rows: Ints

    @cached_property
    def _moments(self) -> Floats:
        return self.times.values[self.split.rows[self.rows]]

    @cached_property
    def _counts(self) -> Floats:
        return self.split.sample.counts[self.rows]

    @cached_property
    def _groups(self) -> Ints | None:
        groups = self.split.sample.groups
        return None if groups is None else groups[self.rows]

    @cached_property
    def _supported(self) -> Bools:
        return self.split.supported[self.rows]

    @cached_property
    def cuts(self) -> Floats:
        """The times at which a late period may start, in order. In a log of over a week they are whole days."""
        moments = self._moments
        if self.times.calendar and np.ptp(moments) > 7 * DAY:
            moments = moments // DAY * DAY
        shares = np.linspace(_EARLIEST_CUT, _LATEST_CUT, _CUTS)
        cuts = np.unique(np.quantile(moments, shares, method="inverted_cdf", weights=self._counts))
        blocks = np.searchsorted(cuts, moments, side="right")
        before = np.cumsum(np.bincount(blocks, self._counts, len(cuts) + 1))[:-1]
        usable = np.minimum(before, self._counts.sum() - before) >= 4 * LEAST_ROWS
        if self._groups is not None:
            last_seen = np.full(self._groups.max() + 1, -np.inf)
            np.maximum.at(last_seen, self._groups, moments)
            usable &= cuts <= np.sort(last_seen)[-MIN_UNITS:][0]
        return np.asarray(cuts[usable])

    @cached_property
    def _blocks(self) -> Ints:
        """How many cuts lie at or before each row."""
        return np.searchsorted(self.cuts, self._moments, side="right")

    @cached_property
    def _scores(self) -> Floats:
        """The doubly robust score of each arm in each row, (n, columns)."""
        evaluator = self.split.evaluator
        scores = evaluator.expected[self.rows]
        taken = np.arange(len(scores)), evaluator.actions[self.rows]
        scores[taken] += (evaluator.sample.rewards[self.rows] - scores[taken]) / evaluator.propensities[
            self.rows
        ]
        return scores

    @cached_property
    def _gains(self) -> Floats:
        """Each arm's score less that of a random choice among the row's supported arms."""
        random = np.average(self._scores, axis=1, weights=self._supported)
        return np.asarray(self._scores - random[:, None])

    @cached_property
    def _arms(self) -> dict[int, _Halves]:
        """The gain of each arm that is supported anywhere. Empty where the columns are slots and not arms."""
        arms = [] if self.split.log.on_offer.by_slot else np.flatnonzero(self._supported.any(axis=0)).tolist()
        return {arm: self._halves(self._gains[:, arm], self._supported[:, arm]) for arm in arms}

    def _halves(self, values: Floats, used: Bools | None = None) -> _Halves:
        """Compare the `used` rows before and after each cut. A side with too few rows has an infinite variance."""
        counts = self._counts if used is None else self._counts * used
        centre = float(np.average(values, weights=counts))
        values = values - centre
        sums = np.cumsum(
            [np.bincount(self._blocks, counts * values**power, len(self.cuts) + 1) for power in range(3)],
            axis=1,
        )
        n, totals, squares = np.stack([sums[:, :-1], sums[:, -1:] - sums[:, :-1]], axis=1)
        means = totals / np.maximum(n, 1)
        variances = squares / np.maximum(n, 1) - means**2
        # A short late period may happen to lack the rare rows that carry most of the variance.
        variances = np.maximum(variances, variances[0]) / np.maximum(n, 1) + 1e-300
        if self._groups is not None and sums[2, -1]:
            variances *= max(1.0, np.sum(np.bincount(self._groups, counts * values) ** 2) / sums[2, -1])
        return _Halves(*(centre + means), *np.where(n >= 2 * LEAST_ROWS, variances, np.inf))

    def _stand_ins(self) -> Iterator[tuple[str | None, Ints, _Halves, Bools]]:
        """Yield each stand-in for the winner: its name, its column in each row, its gain, and the cuts to test.

        A personalised policy has no name.
        """
        rows = np.arange(len(self.rows))
        if self._arms:
            leaders = np.array(list(self._arms))[
                np.argmax([gain.early for gain in self._arms.values()], axis=0)
            ]
            for arm in np.unique(leaders).tolist():
                name = ALWAYS + self.split.log.arms[arm]
                yield name, np.full(len(rows), arm), self._arms[arm], leaders == arm
        if self.split.log.contexts.shape[1] or not self._arms:
            for predictions in self._predictions():
                choices = np.where(self._supported, predictions, -np.inf).argmax(axis=1)
                yield None, choices, self._halves(self._gains[rows, choices]), np.ones(len(self.cuts), bool)

    def _predictions(self) -> Iterator[Floats]:
        """Yield held-out predictions of each arm: the reward model's, and those of a ridge on the first half."""
        yield self.split.evaluator.expected[self.rows]
        folds = self.split.folds[self.rows]
        early = self._moments < self.cuts[np.abs(self.cuts - np.median(self._moments)).argmin()]
        early &= np.arange(len(early)) % (early.sum() // _MOST_TRAINING_ROWS + 1) == 0
        if self._arms and all(np.sum(early & (folds != fold)) > 2 for fold in np.unique(folds)):
            x = self.split.models.x[self.rows]

            def predict(train: Bools, test: Bools) -> Floats:
                train = train & early
                ridge = RidgeCV(np.logspace(0, 5, 6)).fit(x[train], self._gains[train], self._counts[train])
                return np.asarray(ridge.predict(x[test]))

            yield cross_fit(folds, self._gains.shape[1], predict)

    def turn(self, change: Change | None) -> tuple[Turn | None, Pending | None]:
        """Return the clearest turn, or else the pending outcomes that passed for one."""
        threshold = _STOPPED_Z + _SEQUENTIAL_Z * self.split.sample.sequential
        alarms = []
        for name, choices, gain, tested in self._stand_ins():
            worked = tested & (gain.early > _WORKED_Z * np.sqrt(gain.early_variance))
            if (worked & (gain.fall(0.5) > threshold)).any():
                falls = np.where(worked, gain.fall(), -np.inf)
                # An arm is the plainer account, so it is preferred where a policy's fall is hardly clearer.
                alarms.append((falls.max() + (name is not None), name, choices, gain, int(falls.argmax())))
        if alarms:
            _, name, choices, gain, cut = max(alarms, key=lambda alarm: alarm[0])
            if self._fades(choices)[cut]:
                return None, self._pending_from(cut)
            return self._turn_at(cut, name, gain), None
        return self._lasting(change), None

    def _lasting(self, change: Change | None) -> Turn | None:
        """Return a change in the arms' order as a turn, if it lasted to the end and put a new arm on top."""
        if change is None:
            return None
        early, late = change["periods"]
        is_on_top = late["leader"] == max(late["values"], key=lambda name: late["values"][name][0])
        if late["end"] != self.times.label(float(self._moments.max())) or not is_on_top:
            return None
        names = [ALWAYS + arm for arm in self.split.log.arms]
        old, new = names.index(early["leader"]), names.index(late["leader"])
        both = self._supported[:, old] & self._supported[:, new]
        lead = self._halves(self._scores[:, old] - self._scores[:, new], both)
        return self._turn_at(int(lead.fall().argmax()), early["leader"], self._arms[old])

    def _label(self, cut: int) -> str:
        """Return a cut as a date, or as a number after its column's name, such as "week 12"."""
        label = self.times.label(float(self.cuts[cut]))
        return label if self.times.calendar else f"{self.times.column} {label}"

    def _turn_at(self, cut: int, policy: str | None, gain: _Halves) -> Turn:
        return {
            "since": float(self.cuts[cut]),
            "label": self._label(cut),
            "rows": round(self._counts[self._blocks > cut].sum()),
            "policy": policy,
            "before": float(gain.early[cut]),
            "after": float(gain.late[cut]),
        }

    def pending(self) -> Pending | None:
        """Return the time from which the leading arm and the others fade together, if they surely do."""
        if not self._arms:
            return None
        leader = max(self._arms, key=lambda arm: np.median(self._arms[arm].early))
        falls = self._outcomes.fall()
        cut = int(falls.argmax())
        if falls[cut] < _ALL_FADED_Z or not self._fades(np.full(len(self.rows), leader))[cut]:
            return None
        # When personalising stops working every arm's mean falls too, but not in the rows that the arm never suited.
        worked = [
            choices
            for name, choices, gain, _ in self._stand_ins()
            if name is None and gain.early[cut] > _WORKED_Z * np.sqrt(gain.early_variance[cut])
        ]
        return self._pending_from(cut) if all(self._fades(choices)[cut] for choices in worked) else None

    @cached_property
    def _outcomes(self) -> _Halves:
        return self._halves(self.split.log.outcomes[self.split.rows[self.rows]])

    def _fades(self, choices: Ints) -> Bools:
        """Mark the cuts after which the outcomes fall towards zero, both under these choices and under the others."""
        log = self.split.log
        chosen = self._supported & (np.arange(self._scores.shape[1]) == choices[:, None])
        others = self._supported & ~chosen
        # An outcome that is not in yet reads as 0. Scores with other outcomes or costs by row cannot show that.
        if log.outcomes.min() != 0 or log.outcome_weights or log.costs.columns or not others.any():
            return np.zeros(len(self.cuts), bool)
        costs = log.costs.weight * log.costs.fixed[log.on_offer.layout[self.split.rows[self.rows]]]
        outcomes = log.sign * (self._scores + costs)
        first, second = (
            self._halves((outcomes * arms).sum(axis=1) / np.maximum(arms.sum(axis=1), 1), arms.any(axis=1))
            for arms in (chosen, others)
        )
        least, most = np.sort([first.kept, second.kept], axis=0)
        is_alike = 1 - most > (1 - least) / 2  # each loses at least half the share that the other does
        return np.asarray((most < _FADED) & is_alike & (np.minimum(first.fall(), second.fall()) > _FADED_Z))

    def _pending_from(self, cut: int) -> Pending:
        return {"label": self._label(cut), "share": float(self._outcomes.kept[cut])}
