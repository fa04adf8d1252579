"""A fitted twin, and its files: JSON for its structure, and an archive for its arrays. Nothing is pickled."""

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cbandit.contexts.vine import Vine
from cbandit.environments.twin import models, rewards
from cbandit.environments.twin.mixture import Mixture
from cbandit.errors import InputError

FILES = ("twin.json", "arrays.npz", "fidelity.json")
_PARTS = {
    part.__name__: part
    for part in (
        *(Mixture, models.Linear, models.Logistic, models.Kernel, models.Trees, rewards.Rewards),
        *(rewards.ClassSurface, rewards.MeanSurface, rewards.OneClass, rewards.TwoValues, rewards.Residuals),
    )
}


@dataclass(frozen=True)
class Twin:
    mixture: Mixture
    rewards: rewards.Rewards[rewards.ClassSurface | rewards.MeanSurface]
    fidelity: dict[str, Any]

    def to_files(self) -> dict[str, bytes]:
        arrays: dict[str, Any] = {}
        structure = json.dumps(_encode((self.mixture, self.rewards), arrays), separators=(",", ":"))
        np.savez_compressed(archive := io.BytesIO(), allow_pickle=False, **arrays)
        contents = structure.encode(), archive.getvalue(), json.dumps(self.fidelity, allow_nan=False).encode()
        return dict(zip(FILES, contents, strict=True))

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        structure, archive, fidelity = (files[name] for name in FILES)
        try:
            with np.load(io.BytesIO(archive), allow_pickle=False) as arrays:
                mixture, fitted_rewards = _decode(json.loads(structure), arrays)
            return cls(mixture, fitted_rewards, json.loads(fidelity))
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            way_out = "Remove its folder under the run's data/, and it will be fitted again."
            raise InputError(f"The saved twin is damaged ({error}). {way_out}") from error


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return name
    if isinstance(value, tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, Vine):
        return value.to_json()
    if type(value).__name__ in _PARTS:
        return {"part": type(value).__name__} | {k: _encode(v, arrays) for k, v in vars(value).items()}
    return float(value)


def _decode(saved: Any, arrays: Mapping[str, Any]) -> Any:
    if isinstance(saved, str):
        return arrays[saved]
    if isinstance(saved, list):
        return tuple(_decode(item, arrays) for item in saved)
    if not isinstance(saved, dict):
        return saved
    if "part" not in saved:
        return Vine.from_json(saved)
    return _PARTS[saved["part"]](**{k: _decode(v, arrays) for k, v in saved.items() if k != "part"})
