"""Decides what a log shows: which policy to recommend, what is proven about it, and what remains in doubt."""

from collections.abc import Container

from cbandit.core.conclusion import Conclusion, Gain
from cbandit.core.policy_names import LOGGED, RANDOM, is_single_arm
from cbandit.logs import evidence
from cbandit.logs.notes import overlap_notes
from cbandit.logs.phrases import (
    abridged,
    allocation_text,
    arm_name,
    gain_text,
    percent,
    settling_text,
    with_interval,
)
from cbandit.logs.pooling import Pooled, beats
from cbandit.logs.records import LogFacts

_FEW_EVENTS = 200
"""With fewer events than this, such as clicks, a log in which they are rare is said to tell little."""
_COPY_SHARE = 0.9
"""A policy whose effective sample size reaches this share of the rows does little but copy the logging policy."""
_ESTIMATED_NOTE = (
    "The propensities were estimated. That assumes that the features hold everything that swayed both the "
    "action and the reward, and that all were known before the action. The log cannot confirm it."
)
_SCOPE_NOTE = (
    "The figures are for rows like the log's, in the log's own period. They do not cover later change."
)


def conclude(pooled: Pooled, contextual: Container[str], facts: LogFacts) -> Conclusion:
    """Pick the winner, and write the verdict, the advice and the doubts.

    `contextual` names the policies that can personalise.
    """
    contenders = _contenders(pooled, contextual)
    doubts = [] if pooled.change is None else [evidence.on_change(pooled.change, facts["sign"])]
    refusal = _refusal(pooled, contenders, facts["rows"])
    if refusal:
        winner = None
        sentences = [refusal, *evidence.on_candidates(pooled, facts["rows"])]
        doubts += [leak["note"] for leak in facts["leaks"]]
    else:
        guess = _best_guess(pooled, contenders)
        is_worse = LOGGED not in pooled.over_budget and pooled.against(LOGGED)["high"][guess] < 0
        winner = None if is_worse else guess
        sentences = _verdict_sentences(pooled, contextual, contenders, guess, winner, facts["rows"])
        for _, later in pooled.breakdown(guess, "future").dropna().iterrows():
            sentence = evidence.in_latest_rows(pooled, guess, later)
            if later["high"] < 0:
                doubts.append(sentence)
            else:
                sentences.append(sentence)
        doubts += _weaknesses(pooled, facts)
    doubts += facts["caveats"]
    return Conclusion(
        verdict="\n".join([*sentences, *doubts]),
        winner=winner,
        best=winner,
        advice=tuple(_advice(pooled, winner)),
        gains=tuple(_gains(pooled, winner, measure_name(facts), facts["rows"])),
        doubts=(*filter(None, [refusal]), *doubts, *limits(pooled, facts), _SCOPE_NOTE),
    )


def measure_name(facts: LogFacts) -> str:
    """Return the name of the quantity whose mean is estimated, such as "spend less costs"."""
    if not facts["costs"]:
        return facts["reward"]
    return f"{facts['reward']} {'less' if facts['sign'] > 0 else 'plus'} costs"


def limits(pooled: Pooled, facts: LogFacts) -> list[str]:
    """Return notes on what the estimates assume, and on which policies have no estimate."""
    return ([_ESTIMATED_NOTE] if facts["estimated"] else []) + overlap_notes(pooled)


def _shown_better_than_log(pooled: Pooled) -> list[str]:
    """Return the policies within the budget that are shown to beat the logging policy, apart from the candidates."""
    gains = pooled.against(LOGGED).drop([*pooled.families.candidates, *pooled.over_budget], errors="ignore")
    return list(gains.index[gains["low"] > 0])


def _refusal(pooled: Pooled, contenders: list[str], rows: int) -> str | None:
    """Return a sentence on why the log allows no verdict, or None if it allows one."""
    proven = set(contenders) & set(_shown_better_than_log(pooled))
    departs_from_log = pooled.overlap["effective_sample_size"][contenders] < _COPY_SHARE * rows
    if contenders and (pooled.best_arm is not None or proven or departs_from_log.any()):
        return None
    has_candidates = set(pooled.families.candidates) & set(pooled.supported)
    opening = "No verdict but on your candidates" if has_candidates else "No verdict"
    if pooled.best_arm is not None:
        return f"{opening}: the log supports an estimate for no policy that is within the budget."
    subject = "none of the arms" if pooled.arms else "no trained policy"
    return f"{opening}: the overlap is too poor. The log supports an estimate for {subject}."


def _verdict_sentences(
    pooled: Pooled,
    contextual: Container[str],
    contenders: list[str],
    guess: str,
    winner: str | None,
    rows: int,
) -> list[str]:
    """Return sentences that compare the best guess with the baseline, the log, the single arms and the candidates."""
    if winner:
        sentences = [evidence.on_best_guess(pooled, guess)]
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
        proven = [name for name in contenders if name in better]
        sentences += evidence.against_log(pooled, better, proven, guess, rows)
    sentences += evidence.on_single_arms(pooled, contextual, guess, rows)
    sentences += evidence.on_candidates(pooled, rows)
    return sentences + [
        f"Your candidate {name} is shown to beat {winner or 'the logging policy'}, so prefer it. It cannot be the "
        "winner, as it has no rule for new rows."
        for name in _better_candidates(pooled, winner)
    ]


def _weaknesses(pooled: Pooled, facts: LogFacts) -> list[str]:
    """Return the doubts that come from the log itself: too few events, or a feature that may be a leak."""
    doubts = []
    if not _shown_better_than_log(pooled) and facts["events"] < min(_FEW_EVENTS, facts["rows"] / 10):
        doubts.append(
            f"This log can tell little: the reward differs from its usual value in only {facts['events']:,} of "
            f"{facts['rows']:,} rows. Large gains and large losses both remain possible."
        )
    if suspects := [repr(leak["column"]) for leak in facts["leaks"]]:
        doubts.append(
            f"All this holds only if {abridged(suspects)} could be known before the action was chosen."
        )
    return doubts


def _better_candidates(pooled: Pooled, winner: str | None) -> list[str]:
    """Return the user's candidates that are within the budget and shown to beat the winner, or the log if none won."""
    allowed = set(pooled.families.candidates) - set(pooled.over_budget)
    return [name for name in pooled.supported if name in allowed and beats(pooled, name, winner or LOGGED)]


def _contenders(pooled: Pooled, contextual: Container[str]) -> list[str]:
    """Return the policies that may win, from the highest estimate down. They are supported and within the budget.

    A context-free policy is a mix of the arms and cannot earn more than the best of them, so it is left out. There
    are two exceptions. Under a budget a mix may be all that is affordable, and where arms come and go the reference
    policy can beat every single arm.
    """
    excluded = {LOGGED, RANDOM, *pooled.over_budget, *pooled.families.candidates}
    return [
        name
        for name in pooled.against(LOGGED).index
        if name not in excluded
        and (is_single_arm(name) or name in contextual or pooled.budget < 1 or name == pooled.reference)
    ]


def _best_guess(pooled: Pooled, contenders: list[str]) -> str:
    """Return the default policy, or else the contender with the highest estimate that is shown to beat it.

    The default was named before any policy was scored, so its estimate is not the luckiest of many. If it is no
    contender, the best single arm takes its place. That arm gives way to a personalised policy that is shown to beat
    it, or to any contender that is shown to beat the log when the arm is not.
    """
    if pooled.default in contenders:
        return next((name for name in contenders if beats(pooled, name, pooled.default)), pooled.default)
    proven = [name for name in contenders if pooled.against(LOGGED)["low"][name] > 0]
    best = pooled.best_arm
    if best not in contenders:
        return (proven or contenders)[0]
    over_arm = pooled.against(best)
    personalised = [
        name for name in contenders if not is_single_arm(name) and over_arm["low"].get(name, 0) > 0
    ]
    if personalised:
        return personalised[0]
    if proven and best not in proven:
        return proven[0]
    return best


def _advice(pooled: Pooled, winner: str | None) -> list[str]:
    """Return two lines of advice: what to do, and then how or why."""
    if better := _better_candidates(pooled, winner):
        return [f"Use your candidate {better[0]}.", f"It is shown to beat {winner or 'what was done'}."]
    if winner is None:
        return ["Keep to what you do now.", "This log gives no ground for a change."]
    is_one_arm = is_single_arm(winner)
    action = f"give {arm_name(winner)} to every row" if is_one_arm else f"use the policy {winner}"
    allocation = "" if is_one_arm else allocation_text(pooled, winner)
    within = f" That is within the budget of {percent(pooled.budget)}." if pooled.budget < 1 else ""
    how = f"{allocation}{within} The command cbandit recommend writes the list.".strip()
    rival = pooled.baseline if LOGGED in pooled.over_budget and pooled.baseline else LOGGED
    if beats(pooled, winner, rival):
        return [f"{action[0].upper()}{action[1:]}.", how]
    rival_name = "what was done" if rival == LOGGED else "doing nothing"
    return [f"The best guess is to {action}. It is not shown to beat {rival_name}.", how]


def _gains(pooled: Pooled, winner: str | None, measure: str, rows: int) -> list[Gain]:
    """Return the headline gains: the winner's over each of its rivals, and each candidate's over the log.

    The rivals are the log, the best single arm, the baseline and the reference policy.
    """
    gains = []
    rival_names = {LOGGED: "what was done"} | {
        arm: f"{arm_name(arm)} for all"
        for arm in (pooled.best_arm, pooled.baseline)
        if arm and arm not in pooled.over_budget
    }
    if pooled.reference:
        rival_names[pooled.reference] = pooled.reference
    if pooled.budget < 1 and LOGGED in pooled.over_budget and len(rival_names) > 1:
        del rival_names[LOGGED]
    pairs = [(winner, other) for other in rival_names if winner and winner != other]
    for policy, other in [*pairs, *((name, LOGGED) for name in pooled.families.candidates)]:
        gain = pooled.gain(policy, other)
        if gain is None:
            continue
        standing = "Shown to be a gain." if gain["low"] > 0 else "Shown to be a loss."
        if gain["low"] <= 0 <= gain["high"]:
            standing = f"Not proven. {settling_text(pooled, policy, other, rows)}"
        caption = f"{policy} against {rival_names.get(other, 'what was done')}, in {measure} for each row"
        gains.append(Gain(with_interval(*gain.iloc[:3]), caption, standing))
    return gains
