"""How close drawn rows are to real rows that the twin has not seen, in figures and in words."""

from itertools import combinations
from typing import Any

import numpy as np

from cbandit.core.arrays import Floats, Ints

FAIR_AUC = 0.7
POOR_AUC = 0.8
WEAK_SCORE = 0.02
FEW_ROWS = 200  # with fewer, the classifier has little power
TAU_VARIABLES = 30
CURVE_POINTS = 50
MODEL_NAMES = {
    "linear": "a linear model",
    "gp": "a Gaussian process",
    "trees": "a forest of trees",
    "main": "a model in which the arms differ by a constant",
    "uplift": "the uplift model",
}


def compare(real: Floats, drawn: Floats, groups: Ints, names: tuple[str, ...], seed: int) -> dict[str, Any]:
    """Two (n, variables) samples. Real rows of one group are copies, and stay in one fold."""
    return {
        "held_out_rows": len(real),
        **_tell_apart(real, drawn, groups, seed),
        "margins": [{"name": name, **_margin(real[:, j], drawn[:, j])} for j, name in enumerate(names)],
        "taus": _taus(real, drawn, names),
    }


def _tell_apart(real: Floats, drawn: Floats, groups: Ints, seed: int) -> dict[str, Any]:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score, roc_curve
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    is_real = np.arange(2 * len(real)) < len(real)
    # Each fold has as many drawn rows as real ones, so that its share of real rows tells nothing.
    folds = PredefinedSplit(np.tile(np.unique(groups, return_inverse=True)[1] % 3, 2))
    classifier = HistGradientBoostingClassifier(early_stopping=False, random_state=seed)
    scores = cross_val_predict(classifier, np.r_[real, drawn], is_real, cv=folds, method="decision_function")
    false_rate, true_rate, _ = roc_curve(is_real, scores)
    roc = np.interp(np.linspace(0, 1, CURVE_POINTS + 1), false_rate, true_rate)
    return {"auc": float(roc_auc_score(is_real, scores)), "roc": roc.round(4).tolist()}


def _margin(real: Floats, drawn: Floats) -> dict[str, Any]:
    """Both distribution functions at some values, and the largest gap between them (Kolmogorov's)."""
    values = np.sort(np.r_[real, drawn])
    F, G = (np.searchsorted(np.sort(sample), values, side="right") / len(sample) for sample in (real, drawn))
    shown = np.linspace(0, len(values) - 1, CURVE_POINTS).astype(int)
    return {
        "gap": float(np.abs(F - G).max()),
        "real": F[shown].round(4).tolist(),
        "drawn": G[shown].round(4).tolist(),
    }


def _taus(real: Floats, drawn: Floats, names: tuple[str, ...]) -> list[dict[str, Any]]:
    from scipy.stats import kendalltau

    def tau(sample: Floats, i: int, j: int) -> float:
        return round(float(kendalltau(sample[:, i], sample[:, j]).statistic), 4)

    varied = np.flatnonzero((np.ptp(real, axis=0) > 0) & (np.ptp(drawn, axis=0) > 0))
    if len(varied) > TAU_VARIABLES:
        varied = varied[np.linspace(0, len(varied) - 1, TAU_VARIABLES).astype(int)]
    return [
        {"pair": [names[i], names[j]], "real": tau(real, i, j), "drawn": tau(drawn, i, j)}
        for i, j in combinations(varied.tolist(), 2)
    ]


def verdict(auc: float) -> str:
    return "good" if auc <= FAIR_AUC else "fair" if auc <= POOR_AUC else "poor"


def sentences(fidelity: dict[str, Any]) -> tuple[str, ...]:
    """What a user should know before trusting the twin."""
    rows, surface = fidelity["held_out_rows"], fidelity["surface"]
    judgement = {
        "good": "The twin's contexts are close to the real ones",
        "fair": "The twin's contexts are only fair",
        "poor": "This twin is poor, and its results may not hold on the real data",
    }[fidelity["verdict"]]
    contexts = (
        f"{judgement}: a classifier tells {rows:,} held-out rows from drawn ones with an AUC of "
        f"{fidelity['auc']:.2f} (0.5 is perfect, and over {POOR_AUC} is poor)."
    )
    if rows < FEW_ROWS:
        contexts += " So few rows can show only gross faults."
    worst = max(fidelity["margins"], key=lambda margin: margin["gap"])
    gaps = f"The margins differ by at most {worst['gap']:.2f} in probability ({worst['name']})"
    if taus := [abs(pair["real"] - pair["drawn"]) for pair in fidelity["taus"]]:
        gaps += f", and Kendall's tau by {np.mean(taus):.2f} on average"
    rewards = (
        f"The twin's rewards come from {MODEL_NAMES[surface['model']]}, chosen by cross-validation, which "
        f"explains {max(surface['score'], 0):.0%} of their variance on held-out rows."
    )
    if surface["model"] == "main":
        rewards += (
            " The log shows no sign that the best arm depends on the context, so in the twin it does not."
        )
    if surface["score"] < WEAK_SCORE:
        rewards += " That is very little: the twin is a poor guide to what using the context can gain."
    return contexts, f"{gaps}.", rewards
