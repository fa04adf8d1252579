"""Writes a suite's verdict: which policy leads across the problems, and which did worse than random play."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from cbandit.core.conclusion import Conclusion
from cbandit.core.wording import counted, figure, joined, span
from cbandit.regret.paired import alpha_at_look, count_pairs, paired_test
from cbandit.regret.standings import Standings
from cbandit.regret.suite import EVERY, Entrant, Problem, comparable_replications, with_setting
from cbandit.regret.verdict import ONE_REPLICATION, undecided

_FALSE_ALARM_RATE = 0.01  # for the whole run: the chance of wrongly calling any policy worse than random play
_MOST_NAMED = 3  # environments or policies that a verdict describes one by one
_MAX_INTERVAL_RATIO = 1e6  # an interval whose ends differ by a larger factor says nothing, and is not shown


def judge_suite(standings: Standings) -> Conclusion:
    """Name the policy that leads across the problems, or say why there is none.

    A leader's score is significantly below every other policy's, by paired tests of the log scores with
    Bonferroni's correction. The two entrants of a policy with a grid need not beat each other.
    """
    ranked = standings.ranked
    is_one_problem = len(standings.problems) == 1
    over = "" if is_one_problem else f" over {counted(len(standings.scored), 'environment')}"
    if not standings.scored:
        return Conclusion("No verdict: every arm pays the same, so no policy has any regret.")
    if not ranked:
        return Conclusion("No overall verdict: no competing policy ran in every environment.")
    best = ranked[0]
    lowest = figure(standings.scores["score"][0])
    replications = min(problem.replications for problem in standings.scored)
    if replications == 1:
        return Conclusion(f"{ONE_REPLICATION} {best.name} has the lowest score, {lowest}.")
    others = [entrant for entrant in ranked if entrant.policy != best.policy]
    if not others:
        where = "" if is_one_problem else " in every environment"
        return Conclusion(f"No verdict: only {best.policy} ran{where}. Its score is {lowest}.")

    alpha = alpha_at_look(standings.look) / count_pairs(len(ranked))
    ratios = {}  # the best score over each other one, and the ends of its interval
    for other in others:
        best_logs = standings.log_scores(best, comparable_replications(best, other))
        other_logs = standings.log_scores(other, comparable_replications(best, other))
        with np.errstate(over="ignore"):
            ratios[other.name] = np.exp(paired_test(best_logs - other_logs, alpha)[:3])
    unbeaten = {name: 1 / ratio for name, (ratio, _, high) in ratios.items() if not high < 1}
    rival = next(iter(unbeaten or ratios))
    ratio, low, high = ratios[rival]
    interval = f" (95% interval {span(low, high)})" if high < _MAX_INTERVAL_RATIO * low else ""
    lead = f"{figure(ratio)} times that of {rival}{interval}"
    if unbeaten:
        opening = undecided(best.name, unbeaten, replications, "It is a tie between")
        return Conclusion(
            f"No leader{over}. {opening}: {best.name} has the lowest score, {lowest}, which is {lead}."
        )
    sentence = f"{best.name} leads{over}: its score of {lowest} is {lead}, which comes next."
    return Conclusion(f"{sentence}{_defeats_sentence(standings, best)}", best.policy)


def _defeats_sentence(standings: Standings, leader: Entrant) -> str:
    """Say in which environments another policy beats the leader. The text is empty or starts with a space."""
    pairs = standings.comparisons
    rivals = [e.name for e in standings.competitors if e.policy != leader.policy]
    lost = (pairs["policy"] == leader.name) & pairs["other"].isin(rivals) & (pairs["low"] > 0)
    lost |= (pairs["other"] == leader.name) & pairs["policy"].isin(rivals) & (pairs["high"] < 0)
    environments = list(pairs["environment"][lost].unique())
    if not environments:
        return " No policy clearly beats it on any one." if len(standings.problems) > 1 else ""
    return f" It is clearly beaten on {_name_or_count(environments)}."


def _name_or_count(environments: list[str]) -> str:
    if len(environments) <= _MOST_NAMED:
        return joined(environments)
    return counted(len(environments), "environment")


def picks_sentence(standings: Standings) -> str:
    """Say which setting was picked from each policy's grid, or return "" if none was."""
    picked = [entrant for entrant in standings.entrants if entrant.is_picked and not entrant.variant]
    picks = [
        with_setting(entrant.policy, entrant.only_setting or "a setting for each environment")
        for entrant in picked
    ]
    if not picks:
        return ""
    if any(entrant.reported != EVERY for entrant in picked):
        return f"Picked on the odd replications, and reported on the even ones: {'; '.join(picks)}."
    return f"Picked on separate tuning replications: {'; '.join(picks)}."


def worse_than_random(problems: Sequence[Problem], entrants: Sequence[Entrant]) -> str:
    """Say which entrants did worse than uniform random play, or return "" if none did.

    Random play itself exceeds its mean regret half the time. So an entrant is named only if its excess in one
    replication, or in their sum, is significant by a one-sided z-test with Bonferroni's correction.
    """
    trials = [
        (entrant, problem, problem.uniform)
        for entrant in entrants
        for problem in problems
        if problem.uniform is not None
        and problem.label in entrant.settings
        and entrant.policy not in problem.at_random
    ]
    n_tests = sum(problem.replications + 1 for _, problem, _ in trials)
    critical_z = -ndtri(_FALSE_ALARM_RATE / max(n_tests, 1))
    environments: dict[str, list[str]] = {}
    n_worse = Counter[str]()
    n_played = Counter[str]()
    worst_ratio: dict[str, float] = {}
    for entrant, problem, (mean, variance) in trials:
        name = entrant.name
        excess = entrant.regrets(problem) - mean * (1 + 1e-9)  # a rounding error is no excess
        is_worse_in_one = (excess > critical_z * np.sqrt(variance)).any()
        is_worse_in_sum = excess.sum() > critical_z * np.sqrt(variance.sum())
        if is_worse_in_one or is_worse_in_sum:
            environments.setdefault(name, []).append(problem.label)
            n_worse[name] += int((excess > 0).sum())
            n_played[name] += len(excess)
            ratio = 1 + (excess[excess > 0] / mean[excess > 0]).max()
            worst_ratio[name] = max(worst_ratio.get(name, 1), ratio)
    names = sorted(environments, key=lambda name: -worst_ratio[name])
    sentences = []
    for name in names[:_MOST_NAMED]:
        where = f" on {_name_or_count(environments[name])}" if len(problems) > 1 else ""
        sentences.append(
            f"{name} did worse than random play in {n_worse[name]:,} of {counted(n_played[name], 'replication')}"
            f"{where}, with up to {figure(worst_ratio[name])} times the regret."
        )
    if rest := names[_MOST_NAMED:]:
        sentences.append(f"So, in some replications, did {joined(rest)}.")
    return " ".join(sentences)
