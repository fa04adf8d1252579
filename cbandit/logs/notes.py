"""Writes the notes beside a log's verdict: which intervals are corrected, and which policies have no estimate."""

from cbandit.core.policy_names import LOGGED, is_single_arm
from cbandit.core.wording import joined
from cbandit.logs.estimators import LEAST_ROWS
from cbandit.logs.phrases import abridged
from cbandit.logs.pooling import Pooled

_FAULT_REASONS = {
    "few rows": f"under {LEAST_ROWS} effective rows",
    "unseen actions": (
        "in some rows the log never takes the action in question, as for a protected segment or under a "
        "deterministic logger, or else the propensities are too large. The bounds allow any reward there"
    ),
    "excess weight": (
        "a mean weight well over 1. The propensities are too small, or the log lacks the rows of some arm, "
        "or a feature was recorded after the action"
    ),
    "contradicted": "a feature settles the action in rows whose propensities say that it was left to chance",
    "given away": "a feature all but gives the action away, and may have been recorded after it",
    "given up": (
        "the logging policy all but gave up the arm. Its interval has adaptive weights, and holds only if the arm's "
        "reward did not change while the log ran"
    ),
}


def correction_note(pooled: Pooled) -> list[str]:
    """Return a note on which intervals are corrected and for how many comparisons, or none if nothing was compared."""
    pairs = pooled.comparisons
    sizes = {}
    for policy, other in zip(pairs["policy"], pairs["other"], strict=True):
        kind = "an arm" if is_single_arm(policy) else "other policies"
        rival = "the log" if other == LOGGED else "the best arm"
        if other != LOGGED and not is_single_arm(policy) and (pooled.default or pooled.families.candidates):
            rival = "an arm or each other"
        if policy in pooled.families.candidates and other in (LOGGED, *pooled.families.candidates):
            kind = "a candidate"
            rival = "the log" if other == LOGGED else "another"
        sizes[f"{kind} against {rival}"] = pooled.families.size(policy, other)
    plain = [kind for kind in sorted(sizes) if sizes[kind] == 1]
    corrected = [f"{sizes[kind]:,} for {kind}" for kind in sorted(sizes) if sizes[kind] > 1]
    note = "The estimates have plain 95% intervals"
    note += f", as has the gain of {joined(plain)}." if plain else "."
    if corrected:
        note += (
            f" {'Other gains' if plain else 'Gains'} are corrected (Bonferroni) for the number of comparisons "
            f"of their kind: {joined(corrected)}."
        )
    return [note] if sizes else []


def overlap_notes(pooled: Pooled) -> list[str]:
    """Return a note for each kind of poor overlap, naming the policies that it leaves without an estimate."""
    notes = []
    for fault, reason in _FAULT_REASONS.items():
        if names := list(pooled.overlap.index[pooled.overlap["fault"] == fault]):
            notes.append(f"The overlap is too poor to support an estimate for {abridged(names)}: {reason}.")
    return notes


def replay_notes(pooled: Pooled) -> list[str]:
    """Return a note on the policies that replay gave no estimate for, with the number of rows that it kept."""
    replay = pooled.estimator("replay")
    kept = replay["effective_sample_size"][replay["value"].isna()]
    if kept.empty:
        return []
    counts = abridged([f"{name} {count:,.0f}" for name, count in kept.items()])
    if kept.max() < LEAST_ROWS:
        return [f"Replay kept too few rows for an estimate, which needs {LEAST_ROWS}: {counts}."]
    return [
        f"Replay gives no estimate from few rows, or for a policy that the log cannot judge. Rows kept: {counts}."
    ]
