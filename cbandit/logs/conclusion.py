"""Decides what a log shows: which policy to recommend, what is proven about it, and what remains in doubt."""

from collections.abc import Container

from cbandit.core.conclusion import Conclusion
from cbandit.core.policy_names import LOGGED, RANDOM, is_single_arm
from cbandit.logs import evidence
from cbandit.logs.corrections import standing
from cbandit.logs.guardrail_verdicts import effects_of, with_guardrails
from cbandit.logs.notes import overlap_notes
from cbandit.logs.opening import Opening, columns_text, on_pending, outcome_weights
from cbandit.logs.phrases import abridged, gain_text
from cbandit.logs.pooling import Pooled, beats
from cbandit.logs.ranking_verdicts import ranking_gains
from cbandit.logs.records import LogFacts, Turn

_FEW_EVENTS = 200
"""With fewer events than this, such as clicks, a log in which they are rare is said to tell little."""
_COPY_SHARE = 0.9
"""A policy whose effective sample size reaches this share of the rows does little but copy the logging policy."""
_ESTIMATED_NOTE = (
    "The propensities were estimated. That assumes that the features hold everything that swayed both the "
    "action and the reward, and that all were known before the action. If you have them, give --propensity."
)
_NO_GROUND = (
    "Keep to what you do now. To learn more, give some rows an arm at random, and log its probability."
)
_SCOPE_NOTE = (
    "The figures are for rows like the log's, in the log's own period. They do not cover later change."
)


def veto_of(facts: LogFacts) -> str:
    """Return the fault that leaves a whole log without any claim, or "" if it has none.

    A column that gives the action away is such a fault, unless the leading arm wins both with it and without it.
    """
    if any(leak["contradicts"] for leak in facts["leaks"]):
        return "contradicted"
    found = facts.get("sensitivity")
    if found and found["gives_away"] and not standing(found["adjusted"]) == standing(found["without"]) != 0:
        return "given away"
    return ""


def conclude(
    whole: Pooled, contextual: Container[str], facts: LogFacts, recent: Pooled | None = None
) -> Conclusion:
    """Pick the winner, and write the advice, the gains, the doubts and the evidence.

    `contextual` names the policies that can personalise. If there are results for the `recent` rows, those since the
    log's turn, the advice follows them and not the `whole` log.
    """
    pooled = recent or whole
    turn = whole.turn
    since = turn if recent else None
    if since:
        facts = {**facts, "rows": since["rows"], "events": facts["events"] * since["rows"] // facts["rows"]}
    opening = Opening(pooled, facts)
    contenders = _contenders(pooled, contextual)
    doubts = _doubts_on_time(whole, opening, turn, recent is not None)
    if sensitivity := facts.get("sensitivity"):
        doubts.insert(0, opening.on_sensitivity(sensitivity))
    flattered = facts.get("flattered", [])
    candidates = [
        name for name in pooled.families.candidates if name not in (*pooled.over_budget, *flattered)
    ]
    refusal = _refusal(pooled, contenders, facts)
    if refusal:
        winner = None
        sentences = evidence.on_candidates(pooled, facts["rows"])
        doubts += [leak["note"] for leak in facts["leaks"]]
    else:
        guess = _best_guess(pooled, contenders)
        is_worse = LOGGED not in pooled.over_budget and pooled.against(LOGGED)["high"][guess] < 0
        winner = None if is_worse else guess
        sentences = _verdict_sentences(pooled, contextual, contenders, guess, winner, facts["rows"])
        sentences += [
            f"Your candidate {name} is shown to beat {winner or 'the logging policy'}, so prefer it. It cannot be the "
            "winner, as it has no rule for new rows."
            for name in _better_candidates(pooled, candidates, winner)
        ]
        doubts += _weaknesses(pooled, facts)
        for _, later in whole.breakdown(guess, "future").dropna().iterrows():
            if later["low"] < later["high"] and whole.acts_as(guess) != whole.baseline:
                is_doubt = later["high"] < 0 and not since
                (doubts if is_doubt else sentences).append(evidence.in_latest_rows(whole, guess, later))
    sentences += evidence.on_given_up_arms(pooled, facts["sign"])
    if whole.change and since:
        sentences.append(evidence.on_change(whole.change, facts["sign"], is_followed=True))
    doubts += [*facts["caveats"], *([_ESTIMATED_NOTE] if facts["estimated"] else [])]
    candidate = _advised_candidate(pooled, candidates, winner)
    if refusal and not candidate:
        advice = [refusal] if sensitivity else [refusal, _NO_GROUND]
    else:
        advice = opening.advice(winner, candidate, since["label"] if since else None)
        sentences[:0] = filter(None, [refusal])
    effects = effects_of(pooled, candidate or winner, facts)
    advice = with_guardrails(advice, effects)
    gains = opening.gains(winner, candidate) + [effect.words for effect in effects]
    gains += ranking_gains(pooled, opening.units)
    return Conclusion(
        verdict="\n".join([advice[0], *map(str, gains), *sentences, *doubts]),
        winner=winner,
        best=winner,
        advice=tuple(advice),
        gains=tuple(gains),
        doubts=tuple(doubts),
        evidence=tuple(sentences),
        limits=(*overlap_notes(pooled), _SCOPE_NOTE),
        since=since["since"] if since else None,
    )


def _doubts_on_time(whole: Pooled, opening: Opening, turn: Turn | None, is_followed: bool) -> list[str]:
    """Return what is known of change in the log: a turn, pending outcomes, or a change in the arms' order."""
    doubts = [opening.on_turn(turn, is_followed)] if turn else []
    if pending := whole.logged.get("pending"):
        doubts.append(on_pending(pending))
    if whole.change and not is_followed:
        doubts.append(evidence.on_change(whole.change, opening.facts["sign"], is_followed))
    return doubts


def measure_name(facts: LogFacts) -> str:
    """Return the name of the quantity whose mean is estimated, such as "spend less costs"."""
    terms = (f" {'+' if w > 0 else '-'} {abs(w):g} × {name}" for name, w in outcome_weights(facts).items())
    total = facts["reward"] + "".join(terms)
    if not facts["costs"]:
        return total
    return f"{total} {'less' if facts['sign'] > 0 else 'plus'} costs"


def limits(pooled: Pooled, facts: LogFacts) -> list[str]:
    """Return notes on what the estimates assume, and on which policies have no estimate."""
    return ([_ESTIMATED_NOTE] if facts["estimated"] else []) + overlap_notes(pooled)


def _shown_better_than_log(pooled: Pooled) -> list[str]:
    """Return the policies within the budget that are shown to beat the logging policy, apart from the candidates."""
    gains = pooled.against(LOGGED).drop([*pooled.families.candidates, *pooled.over_budget], errors="ignore")
    return list(gains.index[gains["low"] > 0])


def _refusal(pooled: Pooled, contenders: list[str], facts: LogFacts) -> str | None:
    """Return a sentence on why the log allows no verdict, or None if it allows one."""
    proven = set(contenders) & set(_shown_better_than_log(pooled))
    departs_from_log = pooled.overlap["effective_sample_size"][contenders] < _COPY_SHARE * facts["rows"]
    if contenders and (pooled.best_arm is not None or proven or departs_from_log.any()):
        return None
    if (sensitivity := facts.get("sensitivity")) and sensitivity["gives_away"]:
        return f"No verdict: the answer depends on when {columns_text(sensitivity)} came to be known."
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
    guess = pooled.acts_as(guess)
    sentences += evidence.against_baseline(pooled, guess, rows)
    if LOGGED in pooled.over_budget:
        excess = "treated more rows than the budget" if pooled.budget < 1 else "spent more than the limit"
        sentence = f"The logging policy {excess} allows, so it is no rival."
        if pooled.baseline not in pooled.supported:
            sentence += f" Against it, {guess} has {gain_text(pooled, guess, LOGGED)}."
        sentences.append(sentence)
    else:
        better = _shown_better_than_log(pooled)
        proven = [name for name in contenders if name in better]
        sentences += evidence.against_log(pooled, better, proven, guess, rows)
    sentences += evidence.on_single_arms(pooled, contextual, guess, rows)
    return sentences + evidence.on_candidates(pooled, rows)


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


def _better_candidates(pooled: Pooled, candidates: Container[str], winner: str | None) -> list[str]:
    """Return those of `candidates` that are shown to beat the winner, or the log if none won."""
    return [name for name in pooled.supported if name in candidates and beats(pooled, name, winner or LOGGED)]


def _advised_candidate(pooled: Pooled, candidates: Container[str], winner: str | None) -> str | None:
    """Return the candidate to advise, if any: one that beats the winner, or is proven when the winner is not."""
    if better := _better_candidates(pooled, candidates, winner):
        return better[0]
    return _proven_and_ahead(pooled, candidates, winner) if winner else None


def _proven_and_ahead(pooled: Pooled, names: Container[str], policy: str) -> str | None:
    """If `policy` is not shown to be worth adopting, return the best of `names` that is, and has a higher estimate."""
    if beats(pooled, pooled.acts_as(policy), pooled.rival):
        return None
    ahead = pooled.supported[: pooled.supported.index(policy)]
    return next((name for name in ahead if name in names and beats(pooled, name, pooled.rival)), None)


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
        and (is_single_arm(name) or name in contextual or pooled.is_rationed or name == pooled.reference)
    ]


def _best_guess(pooled: Pooled, contenders: list[str]) -> str:
    """Return the default policy, or else the contender with the highest estimate that is shown to beat it.

    The default was named before any policy was scored, so its estimate is not the luckiest of many. If it is no
    contender, the best single arm takes its place. That arm gives way to a personalised policy that is shown to beat
    it. Either gives way to a contender that is proven when it is not, and nobody is treated if every treatment harms.
    """
    treatments = [arm for arm in pooled.arms if arm != pooled.baseline]
    all_harm = pooled.baseline in contenders and pooled.harmful == treatments
    if pooled.baseline and all_harm and not pooled.proven_within_budget:
        return pooled.baseline
    if pooled.default in contenders:
        better = next((name for name in contenders if beats(pooled, name, pooled.default)), None)
        simpler = [name for name in contenders if is_single_arm(name) or pooled.is_rationed]
        return better or _proven_and_ahead(pooled, simpler, pooled.default) or pooled.default
    proven = [name for name in contenders if beats(pooled, name, pooled.rival)]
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
