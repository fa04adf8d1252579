"""Migrates a saved policy from format 1, which versions 0.2.0 and 0.2.1 wrote. No other module knows that format.

It works on plain data, before any of it is checked. A model of format 1 is known by the names of its fields.
"""

import math
from typing import Any

import numpy as np

from cbandit.core.state import Plain, plain, rebuilt
from cbandit.learn.kernels import Kernel
from cbandit.models.gp.sparse import InducingBasis
from cbandit.serving.history import History


def migrate(content: Plain) -> Plain:
    old = content["blueprint"]
    terms = old["terms"]
    arms = _picked(terms, "actions", "costs", "sign") | {"needs_binary": terms["binary"], "spellings": []}
    definition = _without(old, "terms", "taught") | {
        "arms": arms,
        "encoder": _encoder(old["encoder"]),
        "items": old["items"] and old["items"] | {"encoder": _encoder(old["items"]["encoder"])},
        "weight": None,
        "source": "not recorded, since an earlier version saved it",
        "frozen": False,
        "agreement": 1.0,
    }
    history = plain(History(files=[digest for digest in old["taught"] if digest]))
    return {"definition": definition, "history": history, "agent": _agent(content["state"])}


def _picked(old: Plain, *names: str) -> Plain:
    return {name: old[name] for name in names}


def _without(old: Plain, *names: str) -> Plain:
    return {name: value for name, value in old.items() if name not in names}


def _encoder(old: Plain) -> Plain:
    return {"parts": old["parts"], "left_out": dict(old["omissions"])}


def _agent(old: Plain) -> Plain:
    state = _picked(old, "transform", "clock", "generators")
    if "attributes" in old:
        return {"state": state | {"own": old["attributes"]}}
    if "pulls" in old:
        return {
            "state": state | {"own": {"ids": old["ids"], "counts": old["pulls"]}},
            "agent": _agent(old["agent"]),
        }
    rule = {"numbers": old["rule"], "just_trained": old["just_trained"]}
    return {"state": state | {"own": rule}, "model": _model(old["model"])}


def _model(old: Plain) -> Plain:
    match old:
        case [kernel, inducing, posterior]:  # the sparse GP
            basis = InducingBasis.through(rebuilt(Kernel, kernel), inducing, np.ones(len(inducing), np.int64))
            return {"state": {"basis": plain(basis), "posterior": posterior}}
        case {"places": places}:  # the exact GP
            return {"state": {"shared": _without(old, "places"), "places": np.array(places, np.int64)}}
        case {"model": inner}:  # a model that is refitted, or is shared by items
            return {"state": _without(old, "model"), "model": _model(inner)}
        case {"last_layer": inner}:
            return {"state": _without(old, "last_layer"), "last_layer": _model(inner)}
        case {"models": models}:
            parts = {f"model {place}": _model(inner) for place, inner in enumerate(models)}
            return {"state": _without(old, "models")} | parts
        case {"departure": departure}:
            parts = {name: _model(old[name]) for name in ("fresh", "pooled", "prior")}
            parts["departure"] = {"state": departure["state"], "ridge": _model(departure["ridge"])}
            return {"state": old["state"] | {"cold": _model(old["cold"])}} | parts
        case {"waiting": _}:  # uplift or a tree
            return {"state": {"flagged": np.zeros(0, np.int64)} | old | {"fit": _batch_fit(old["fit"])}}
        case {"window": _}:
            return {"state": old | {"experts": _auto_experts(old["experts"])}}
        case {"context_scaler": _}:
            history = old["history"] | {"weights": np.ones(len(old["history"]["keys"]))}
            experts = old["experts"] and _item_experts(old["experts"])
            return {"state": old | {"history": history, "experts": experts, "change": np.zeros(2)}}
    return {"state": old}


def _auto_experts(old: Plain) -> Plain:
    """Drop the scratch space, and the middle one of the three linear experts, whose weight the other two share."""
    linear = _without(old["linear"], "z", "spread")
    for name in ("weights", "covariances", "drifts", "idle"):
        longest_memory, _, shortest_memory = np.split(linear[name], 3)
        linear[name] = np.concatenate([longest_memory, shortest_memory])
    mixture = old["mixture"]
    weights = np.delete(mixture["weights"], -2)
    weights[-2:] += mixture["weights"][-2] / 2
    products = np.delete(np.delete(mixture["products"], -2, axis=0), -2, axis=1)
    return old | {
        "forest": old["forest"] | {"candidates": {}},
        "gp": _without(old["gp"], "k", "v", "r2"),
        "linear": linear,
        "mixture": mixture
        | {"weights": weights, "products": products, "prior": np.delete(mixture["prior"], -2)},
    }


def _batch_fit(old: Plain) -> Plain:
    stacks = {"main", "effects", "offset", "pairs"} & set(old or ())
    return old and old | {
        name: old[name] | {"experts": list(map(_expert, old[name]["experts"]))} for name in stacks
    }


def _expert(old: Plain) -> Plain:
    if "terms" in old:
        return {"columns": old["terms"][:, ::2], "shapes": old["terms"][:, 1::2], "sizes": old["sizes"]}
    if "heights" in old:  # its kernel was exp(-r²), and is now exp(-r² / 2)
        kernel = {
            "profile": "rbf",
            "centres": old["centres"] * math.sqrt(2),
            "weights": old["heights"]["slopes"],
        }
        return {
            "stretch": old["stretch"] * math.sqrt(2),
            "kernel": kernel,
            "intercepts": old["heights"]["intercepts"],
        }
    return old


def _item_experts(old: Plain) -> Plain:
    def smooth(old: Plain) -> Plain:
        features = {"profile": "matern32", "centres": old["centres"], "weights": old["whitening"]}
        return {"stretch": old["stretch"], "features": features}

    def regression(old: Plain) -> Plain:
        return old | {
            "basis": old["basis"]
            | {name: smooth(old["basis"][name]) for name in ("context_smooth", "smooth")}
        }

    regressions = {name: regression(old[name]) for name in ("plain", "adapted")}
    return old | regressions | {"slants": old["forest"]["slants"], "forest": _flat_forest(old["forest"])}


def _flat_forest(old: Plain) -> dict[str, Any]:
    """The items' forest had a row for each tree, and one array for both thresholds and leaves' values."""
    trees, nodes = old["features"].shape
    roots = nodes * np.arange(trees, dtype=np.int32)
    own_places = np.arange(trees * nodes, dtype=np.int32).reshape(trees, nodes)
    children = np.where(old["features"] < 0, own_places, old["links"] + roots[:, None])
    values = old["values"].ravel()
    return {
        "roots": roots,
        "features": old["features"].ravel(),
        "thresholds": values,
        "children": children.ravel(),
        "values": values[:, None],
    }
