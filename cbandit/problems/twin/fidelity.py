"""Measures a twin's fidelity, which is how close its draws are to held-out real rows, and puts it into words."""

from itertools import combinations
from typing import Any

import numpy as np

from cbandit.core.arrays import Floats, Ints

FAIR_AUC = 0.7  # a twin is good up to this AUC, and fair above it
POOR_AUC = 0.8  # and poor above this one
WEAK_SCORE = 0.02  # a reward model that explains less of the variance gets a warning
FEW_ROWS = 200  # with fewer held-out rows, the classifier has little power
TAU_VARIABLES = 30  # the most variables whose pairs are compared by Kendall's tau
CURVE_POINTS = 50  # saved for plots of the ROC curve and of the margins
MODEL_NAMES = {
    "linear": "a linear model",
    "gp": "a Gaussian process",
    "trees": "a forest of trees",
    "main": "a model in which the arms differ by a constant",
    "uplift": "the uplift model",
}


def compare(real: Floats, drawn: Floats, groups: Ints, names: tuple[str, ...], seed: int) -> dict[str, Any]:
    """Compare real and drawn rows by a classifier's AUC, by their margins, and by Kendall's tau.

    Both samples have the shape (n, variables). Real rows with the same number in `groups` are duplicates, and stay in
    one fold.
    """
    return {
        "held_out_rows": len(real),
        **_classifier_test(real, drawn, groups, seed),
        "margins": [
            {"name": name, **_compare_margin(real[:, j], drawn[:, j])} for j, name in enumerate(names)
        ],
        "taus": _taus(real, drawn, names),
    }


def _classifier_test(real: Floats, drawn: Floats, groups: Ints, seed: int) -> dict[str, Any]:
    """Run a classifier two-sample test, with boosted trees and three folds. Returns the AUC and the ROC curve.

    An AUC of 0.5 means that drawn rows cannot be told from real ones.
    """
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


def _compare_margin(real: Floats, drawn: Floats) -> dict[str, Any]:
    """Return the Kolmogorov-Smirnov distance between two samples, and points on their distribution functions."""
    values = np.sort(np.r_[real, drawn])
    F, G = (np.searchsorted(np.sort(sample), values, side="right") / len(sample) for sample in (real, drawn))
    plotted = np.linspace(0, len(values) - 1, CURVE_POINTS).astype(int)
    return {
        "gap": float(np.abs(F - G).max()),
        "real": F[plotted].round(4).tolist(),
        "drawn": G[plotted].round(4).tolist(),
    }


def _taus(real: Floats, drawn: Floats, names: tuple[str, ...]) -> list[dict[str, Any]]:
    """Return Kendall's tau in both samples, for each pair among up to TAU_VARIABLES variables that vary."""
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


def caveats(fidelity: dict[str, Any]) -> tuple[str, ...]:
    """Return the warning that the verdict on a poor twin must carry, or none if the twin is fair or good."""
    faults = []
    if fidelity["verdict"] == "poor":
        faults.append(f"a classifier tells its rows from real ones with an AUC of {fidelity['auc']:.2f}")
    if (score := fidelity["surface"]["score"]) < WEAK_SCORE:
        faults.append(f"its model explains {max(score, 0):.0%} of the rewards' variance")
    if not faults:
        return ()
    return (f"This twin is poor: {', and '.join(faults)}. These results may not hold on the real data.",)


def sentences(fidelity: dict[str, Any]) -> tuple[str, ...]:
    """Return the notes that a user should read before trusting the twin: on its contexts, margins and rewards."""
    rows = fidelity["held_out_rows"]
    surface = fidelity["surface"]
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
    tau_errors = [abs(pair["real"] - pair["drawn"]) for pair in fidelity["taus"]]
    if tau_errors:
        gaps += f", and Kendall's tau by {np.mean(tau_errors):.2f} on average"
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
