"""Which policy leads across problems, and which did worse than random play."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from cbandit.core.conclusion import Conclusion
from cbandit.core.wording import counted, figure, joined, span
from cbandit.regret.paired import alpha_at_look, count_pairs, paired_test
from cbandit.regret.standings import Standings
from cbandit.regret.suite import Entrant, Problem, shared, with_setting
from cbandit.regret.verdict import ONE_REPLICATION, undecided

_FALSE_ALARMS = 0.01
_MOST_NAMED = 3
_WIDEST = 1e6  # an interval whose ends are further apart than this factor says nothing


def judge_suite(standings: Standings) -> Conclusion:
    """A leader's score is below every other policy's. A grid's two entries need not beat each other."""
    ranked, is_one = standings.ranked, len(standings.problems) == 1
    over = "" if is_one else f" over {counted(len(standings.scored), 'environment')}"
    if not standings.scored:
        return Conclusion("No verdict: every arm pays the same, so no policy has any regret.")
    if not ranked:
        return Conclusion("No overall verdict: no competing policy ran in every environment.")
    best, lowest = ranked[0], figure(standings.scores["score"][0])
    if (fewest := min(problem.replications for problem in standings.scored)) == 1:
        return Conclusion(f"{ONE_REPLICATION} {best.name} has the lowest score, {lowest}.")
    if not (others := [entrant for entrant in ranked if entrant.policy != best.policy]):
        where = "" if is_one else " in every environment"
        return Conclusion(f"No verdict: only {best.policy} ran{where}. Its score is {lowest}.")

    alpha, ratios = alpha_at_look(standings.look) / count_pairs(len(ranked)), {}
    for other in others:
        own, theirs = (standings.log_scores(entrant, shared(best, other)) for entrant in (best, other))
        with np.errstate(over="ignore"):
            ratios[other.name] = np.exp(paired_test(own - theirs, alpha)[:3])
    level = {name: 1 / ratio for name, (ratio, _, high) in ratios.items() if not high < 1}
    rival = next(iter(level or ratios))
    ratio, low, high = ratios[rival]
    interval = f" (95% interval {span(low, high)})" if high < _WIDEST * low else ""
    lead = f"{figure(ratio)} times that of {rival}{interval}"
    if level:
        opening = undecided(best.name, level, fewest, "It is a tie between")
        return Conclusion(
            f"No leader{over}. {opening}: {best.name} has the lowest score, {lowest}, which is {lead}."
        )
    sentence = f"{best.name} leads{over}: its score of {lowest} is {lead}, which comes next."
    return Conclusion(f"{sentence}{_defeats(standings, best)}", best.policy)


def _defeats(standings: Standings, leader: Entrant) -> str:
    pairs, rivals = (
        standings.comparisons,
        [e.name for e in standings.competitors if e.policy != leader.policy],
    )
    lost = (pairs["policy"] == leader.name) & pairs["other"].isin(rivals) & (pairs["low"] > 0)
    lost |= (pairs["other"] == leader.name) & pairs["policy"].isin(rivals) & (pairs["high"] < 0)
    if not (places := list(pairs["environment"][lost].unique())):
        return " No policy clearly beats it on any one." if len(standings.problems) > 1 else ""
    return f" It is clearly beaten on {_named(places)}."


def _named(places: list[str]) -> str:
    return joined(places) if len(places) <= _MOST_NAMED else counted(len(places), "environment")


def picks_sentence(standings: Standings) -> str:
    picks = [
        with_setting(entrant.policy, setting)
        for entrant in standings.entrants
        if entrant.is_picked and not entrant.variant and len(settings := set(entrant.settings.values())) == 1
        for setting in settings
    ]
    if not picks:
        return ""
    scope = " as one setting for all" * (len(standings.problems) > 1)
    return f"Picked{scope} on the odd replications, and reported on the even ones: {'; '.join(picks)}."


def worse_than_random(problems: Sequence[Problem], entrants: Sequence[Entrant]) -> str:
    """A sentence, or none. Random play itself passes its mean half the time, so the excess must be beyond luck."""
    trials = [
        (entrant, problem, problem.uniform)
        for entrant in entrants
        for problem in problems
        if problem.uniform is not None
        and problem.label in entrant.settings
        and entrant.policy not in problem.at_random
    ]
    margin = -ndtri(_FALSE_ALARMS / max(sum(problem.replications + 1 for _, problem, _ in trials), 1))
    places: dict[str, list[str]] = {}
    worse, played, worst = Counter[str](), Counter[str](), dict[str, float]()
    for entrant, problem, (mean, variance) in trials:
        name, excess = entrant.name, entrant.regrets(problem) - mean * (1 + 1e-9)
        if (excess > margin * np.sqrt(variance)).any() or excess.sum() > margin * np.sqrt(variance.sum()):
            places.setdefault(name, []).append(problem.label)
            worse[name] += int((excess > 0).sum())
            played[name] += len(excess)
            worst[name] = max(worst.get(name, 1), 1 + (excess[excess > 0] / mean[excess > 0]).max())
    names = sorted(places, key=lambda name: -worst[name])
    sentences = [
        f"{name} did worse than random play in {worse[name]:,} of {counted(played[name], 'replication')}"
        f"{f' on {_named(places[name])}' * (len(problems) > 1)}, with up to {figure(worst[name])} times the regret."
        for name in names[:_MOST_NAMED]
    ]
    if rest := names[_MOST_NAMED:]:
        sentences.append(f"So, in some replications, did {joined(rest)}.")
    return " ".join(sentences)
