"""Decides what a log shows: the policy to take away, what is proven of it, and what is doubtful."""

from collections.abc import Container

from cbandit.core.conclusion import Conclusion, Gain
from cbandit.core.policy_names import LOGGED, RANDOM, is_single_arm
from cbandit.logs import evidence
from cbandit.logs.notes import overlap_notes
from cbandit.logs.phrases import arm_name, gain_text, gives, outlook, percent, some, with_interval
from cbandit.logs.pooling import Pooled, beats
from cbandit.logs.records import LogFacts

_FEW_EVENTS = 200
_COPY = 0.9
"""A policy with this share of the log's rows as effective rows does little but copy the logging policy."""
_ESTIMATED = (
    "The propensities were estimated. That assumes that the features hold everything that swayed both the "
    "action and the reward, and that all were known before the action. The log cannot confirm it."
)
_SCOPE = "The figures are for rows like the log's, in the log's own period. They do not cover later change."


def conclude(pooled: Pooled, contextual: Container[str], facts: LogFacts) -> Conclusion:
    """The one conclusion on a log. `contextual` holds the policies that can personalise."""
    field = _contenders(pooled, contextual)
    doubts = [] if pooled.change is None else [evidence.on_change(pooled.change, facts["sign"])]
    if refusal := _refusal(pooled, field, facts["rows"]):
        winner = None
        sentences = [refusal, *evidence.on_candidates(pooled, facts["rows"])]
        doubts += [leak["note"] for leak in facts["leaks"]]
    else:
        guess = _best_guess(pooled, field)
        is_worse = LOGGED not in pooled.over_budget and pooled.against(LOGGED)["high"][guess] < 0
        winner = None if is_worse else guess
        sentences = _comparisons(pooled, contextual, field, guess, winner, facts["rows"])
        for _, later in pooled.part(guess, "future").dropna().iterrows():
            (doubts if later["high"] < 0 else sentences).append(evidence.in_latest_rows(pooled, guess, later))
        doubts += _weaknesses(pooled, facts)
    doubts += facts["caveats"]
    return Conclusion(
        verdict="\n".join([*sentences, *doubts]),
        winner=winner,
        best=winner,
        advice=tuple(_advice(pooled, winner)),
        gains=tuple(_gains(pooled, winner, measure_name(facts), facts["rows"])),
        doubts=(*filter(None, [refusal]), *doubts, *limits(pooled, facts), _SCOPE),
    )


def measure_name(facts: LogFacts) -> str:
    """What the estimates are means of, such as "spend less costs"."""
    if not facts["costs"]:
        return facts["reward"]
    return f"{facts['reward']} {'less' if facts['sign'] > 0 else 'plus'} costs"


def limits(pooled: Pooled, facts: LogFacts) -> list[str]:
    """What the estimates assume, and which policies have none."""
    return ([_ESTIMATED] if facts["estimated"] else []) + overlap_notes(pooled)


def _shown_better_than_log(pooled: Pooled) -> list[str]:
    """The policies within the budget, apart from the user's candidates, whose gain over the log is proven."""
    gains = pooled.against(LOGGED).drop([*pooled.families.candidates, *pooled.over_budget], errors="ignore")
    return list(gains.index[gains["low"] > 0])


def _refusal(pooled: Pooled, field: list[str], rows: int) -> str | None:
    """Why the log allows no verdict, or None if it allows one."""
    proven = set(field) & set(_shown_better_than_log(pooled))
    departs_from_log = pooled.overlap["effective_sample_size"][field] < _COPY * rows
    if field and (pooled.best_arm is not None or proven or departs_from_log.any()):
        return None
    has_candidates = set(pooled.families.candidates) & set(pooled.supported)
    opening = "No verdict but on your candidates" if has_candidates else "No verdict"
    if pooled.best_arm is not None:
        return f"{opening}: the log supports an estimate for no policy that is within the budget."
    subject = "none of the arms" if pooled.arms else "no trained policy"
    return f"{opening}: the overlap is too poor. The log supports an estimate for {subject}."


def _comparisons(
    pooled: Pooled, contextual: Container[str], field: list[str], guess: str, winner: str | None, rows: int
) -> list[str]:
    """Sentences on the best guess, against the baseline, the log, the single arms and the candidates."""
    if winner:
        sentences = [evidence.state_best_guess(pooled, guess)]
    else:
        sentences = [
            f"There is no winner, so keep the logging policy: {guess} is shown to be worse than it, with "
            f"{gain_text(pooled, guess, LOGGED)}."
        ]
    sentences += evidence.against_baseline(pooled, guess, rows)
    if LOGGED in pooled.over_budget:
        sentence = "The logging policy treated more rows than the budget allows, so it is no rival."
        if pooled.baseline not in pooled.supported:
            sentence += f" Against it, {guess} has {gain_text(pooled, guess, LOGGED)}."
        sentences.append(sentence)
    else:
        better = _shown_better_than_log(pooled)
        sentences += evidence.against_log(
            pooled, better, [name for name in field if name in better], guess, rows
        )
    sentences += evidence.on_single_arms(pooled, contextual, guess, rows)
    sentences += evidence.on_candidates(pooled, rows)
    return sentences + [
        f"Your candidate {name} is shown to beat {winner or 'the logging policy'}, so prefer it. It cannot be the "
        "winner, as it has no rule for new rows."
        for name in _better_candidates(pooled, winner)
    ]


def _weaknesses(pooled: Pooled, facts: LogFacts) -> list[str]:
    """Doubts that come from the log itself: too few events, or a column that may follow from the action."""
    doubts = []
    if not _shown_better_than_log(pooled) and facts["events"] < min(_FEW_EVENTS, facts["rows"] / 10):
        doubts.append(
            f"This log can tell little: the reward differs from its usual value in only {facts['events']:,} of "
            f"{facts['rows']:,} rows. Large gains and large losses both remain possible."
        )
    if suspects := [repr(leak["column"]) for leak in facts["leaks"]]:
        doubts.append(f"All this holds only if {some(suspects)} could be known before the action was chosen.")
    return doubts


def _better_candidates(pooled: Pooled, winner: str | None) -> list[str]:
    """The user's candidates that are within the budget and shown to beat the winner, or else the log."""
    allowed = set(pooled.families.candidates) - set(pooled.over_budget)
    return [name for name in pooled.supported if name in allowed and beats(pooled, name, winner or LOGGED)]


def _contenders(pooled: Pooled, contextual: Container[str]) -> list[str]:
    """Those that can be judged and are within the budget, from the highest estimate.

    A policy that ignores the row is a mix of the arms, and cannot earn more than the best of them. Under a budget
    it can, since a mix may be all that is affordable. So it can where arms come and go.
    """
    excluded = {LOGGED, RANDOM, *pooled.over_budget, *pooled.families.candidates}
    return [
        name
        for name in pooled.against(LOGGED).index
        if name not in excluded
        and (is_single_arm(name) or name in contextual or pooled.budget < 1 or name == pooled.reference)
    ]


def _best_guess(pooled: Pooled, field: list[str]) -> str:
    """The default, unless another of the contenders is shown to beat it. It was named before any was scored,
    so its estimate is not the luckiest of many. Without it the best single arm has that place."""
    if pooled.default in field:
        return next((name for name in field if beats(pooled, name, pooled.default)), pooled.default)
    proven = [name for name in field if pooled.against(LOGGED)["low"][name] > 0]
    if (best := pooled.best_arm) not in field:
        return (proven or field)[0]
    over_arm = pooled.against(best)
    personal = [name for name in field if not is_single_arm(name) and over_arm["low"].get(name, 0) > 0]
    return next(iter(personal or ([] if best in proven else proven)), best)


def _advice(pooled: Pooled, winner: str | None) -> list[str]:
    """What to do, and then how."""
    if better := _better_candidates(pooled, winner):
        return [f"Use your candidate {better[0]}.", f"It is shown to beat {winner or 'what was done'}."]
    if winner is None:
        return ["Keep to what you do now.", "This log gives no ground for a change."]
    one_arm = is_single_arm(winner)
    what = f"give {arm_name(winner)} to every row" if one_arm else f"use the policy {winner}"
    within = f" That is within the budget of {percent(pooled.budget)}." * (pooled.budget < 1)
    how = f"{'' if one_arm else gives(pooled, winner)}{within} The command cbandit recommend writes the list.".strip()
    rival = pooled.baseline if LOGGED in pooled.over_budget and pooled.baseline else LOGGED
    if beats(pooled, winner, rival):
        return [f"{what[0].upper()}{what[1:]}.", how]
    name = "what was done" if rival == LOGGED else "doing nothing"
    return [f"The best guess is to {what}. It is not shown to beat {name}.", how]


def _gains(pooled: Pooled, winner: str | None, measure: str, rows: int) -> list[Gain]:
    """The winner's, over the log, the baseline and the best single arm, and the candidates' over the log."""
    found = []
    others = {LOGGED: "what was done"} | {
        arm: f"{arm_name(arm)} for all"
        for arm in (pooled.best_arm, pooled.baseline)
        if arm and arm not in pooled.over_budget
    }
    if pooled.reference:
        others[pooled.reference] = pooled.reference
    if pooled.budget < 1 and LOGGED in pooled.over_budget and len(others) > 1:
        del others[LOGGED]
    pairs = [(winner, other) for other in others if winner and winner != other]
    for policy, other in [*pairs, *((name, LOGGED) for name in pooled.families.candidates)]:
        if (gain := pooled.gain(policy, other)) is not None:
            standing = "Shown to be a gain." if gain["low"] > 0 else "Shown to be a loss."
            if gain["low"] <= 0 <= gain["high"]:
                standing = f"Not proven. {outlook(pooled, policy, other, rows)}"
            over = f"{policy} against {others.get(other, 'what was done')}, in {measure} for each row"
            found.append(Gain(with_interval(*gain.iloc[:3]), over, standing))
    return found
