"""Lets a check for leaks judge a text or a vector as a whole, by what its block of features predicts."""

from typing import TYPE_CHECKING

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.features import BLOCK_KINDS, Layout

if TYPE_CHECKING:
    import pandas as pd

_FOLDS = 5
_LEVELS = 20  # the steps into which the range of the rewards is cut
_PENALTY = 0.1  # a block's variances add up to 1, so this is the weight of a tenth of a row


def block_predictions(
    layout: Layout, features: Floats, targets: Floats, groups: Ints | None = None
) -> dict[str, Floats]:
    """Predict the (n, K) targets from each column's blocks alone, by ridge regression. Returns them by column.

    Each row is predicted from the other folds. Rows with the same number in `groups` share a fold.
    """
    folds = (np.arange(len(targets)) if groups is None else groups) % _FOLDS
    in_block = layout.mask(*BLOCK_KINDS)
    columns = np.array([feature.column for feature in layout.features])
    centre = targets.mean(axis=0)
    predictions = {}
    for name in dict.fromkeys(columns[in_block].tolist()):
        x = features[:, in_block & (columns == name)]
        x = x - x.mean(axis=0)
        gram = x.T @ x + _PENALTY * np.eye(x.shape[1])
        scores = x.T @ (targets - centre)
        held_out = predictions[name] = np.empty(targets.shape)
        for fold in range(_FOLDS):
            own = x[rows := folds == fold]
            slopes = np.linalg.solve(gram - own.T @ own, scores - own.T @ (targets[rows] - centre))
            held_out[rows] = centre + own @ slopes
    return predictions


def with_blocks_as_predictions(
    frame: pd.DataFrame, layout: Layout, features: Floats, target: Floats, groups: Ints | None = None
) -> pd.DataFrame:
    """Return the source columns, with each text or vector replaced by its held-out predictions of the (n,) target."""
    predictions = block_predictions(layout, features, target[:, None], groups) if layout.blocks else {}
    return frame.assign(**{name: values[:, 0] for name, values in predictions.items()})


def with_blocks_as_levels(
    frame: pd.DataFrame, layout: Layout, features: Floats, rewards: Floats, groups: Ints | None
) -> pd.DataFrame:
    """Do as `with_blocks_as_predictions` does, but round the predictions to levels that a message can quote."""
    step = np.ptp(rewards) / _LEVELS
    if not (layout.blocks and step):
        return frame
    levels = {}
    for name, predictions in block_predictions(layout, features, rewards[:, None], groups).items():
        rounded = step * np.round(predictions[:, 0].clip(rewards.min(), rewards.max()) / step) + 0.0
        distinct, places = np.unique(rounded, return_inverse=True)
        levels[name] = np.array([f"of a kind that predicts a reward near {value:.6g}" for value in distinct])[
            places
        ]
    return frame.assign(**levels)
