"""Migrates a saved policy from format 1, which versions 0.2.0 and 0.2.1 wrote. No other module knows that format.

It works on plain data, before any of it is checked. Each helper takes one part of a policy as format 1 stored it,
`old`, and returns that part in the current format.
"""

import math
from typing import Any

import numpy as np

from cbandit.core.state import Plain, plain, rebuilt
from cbandit.learn.kernels import Kernel
from cbandit.learn.season import new_season
from cbandit.models.auto.categories import new_categories
from cbandit.models.gp.sparse import InducingBasis
from cbandit.models.tally import new_tally
from cbandit.serving.history import History


def migrate(content: Plain) -> Plain:
    """Return the content of a policy file of format 1 in the current format."""
    old = content["blueprint"]  # format 1's name for the definition
    terms = old["terms"]
    arms = _only(terms, "actions", "costs", "sign") | {"needs_binary": terms["binary"], "spellings": []}
    arms |= {"cost_columns": {}, "cost_weight": 1.0}
    definition = _without(old, "terms", "taught") | {
        "arms": arms,
        "encoder": _encoder(old["encoder"]),
        "items": old["items"] and old["items"] | {"encoder": _encoder(old["items"]["encoder"])},
        "weight": None,
        "source": "not recorded, since an earlier version saved it",
        "frozen": False,
        "agreement": 1.0,
        "time": None,
        "calendar": True,
        "unused_columns": [],
        "takes_seen_columns": False,  # format 1 does not say which columns were dropped
        "first_encoder": None,
        "outcome_weights": {},
        "budget": old["budget"] and old["budget"] | {"cost_limit": None},
    }
    history = plain(History(files=[digest for digest in old["taught"] if digest]))
    return {"definition": definition, "history": history, "agent": _agent(content["state"])}


def _only(old: Plain, *names: str) -> Plain:
    return {name: old[name] for name in names}


def _without(old: Plain, *names: str) -> Plain:
    return {name: value for name, value in old.items() if name not in names}


def _encoder(old: Plain) -> Plain:
    return {"parts": old["parts"], "left_out": dict(old["omissions"])}


def _agent(old: Plain) -> Plain:
    """Migrate an agent, together with the agent or model inside it."""
    state = _only(old, "transform", "clock", "generators")
    if "attributes" in old:  # a user's own policy
        return {"state": state | {"own": old["attributes"]}}
    if "pulls" in old:  # the wrapper that gives each arm its initial pulls
        return {
            "state": state | {"own": {"ids": old["ids"], "counts": old["pulls"]}},
            "agent": _agent(old["agent"]),
        }
    rule = {"numbers": old["rule"], "just_trained": old["just_trained"]}
    return {"state": state | {"own": rule}, "model": _model(old["model"])}


def _model(old: Plain) -> Plain:
    """Migrate a model, together with any models inside it. Its kind is recognised by the names of its fields."""
    match old:
        case [kernel, inducing, posterior]:  # the sparse GP
            basis = InducingBasis.through(rebuilt(Kernel, kernel), inducing, np.ones(len(inducing), np.int64))
            return {"state": {"basis": plain(basis), "posterior": posterior}}
        case {"places": places}:  # the exact GP
            return {"state": {"shared": _without(old, "places"), "places": np.array(places, np.int64)}}
        case {"model": inner}:  # a model that is refitted, or is shared by items
            return {"state": _without(old, "model"), "model": _model(inner)}
        case {"last_layer": inner}:  # a neural network with a linear model as its last layer
            tally = inner["tally"] if len(inner["tally"]) else new_tally(inner["roots"].shape[1])
            return {"state": _without(old, "last_layer"), "last_layer": _model(inner | {"tally": tally})}
        case {"models": models}:  # `auto` for fixed arms that have features
            parts = {f"model {place}": _model(inner) for place, inner in enumerate(models)}
            return {"state": _without(old, "models")} | parts
        case {"departure": departure}:  # the model that is carried from task to task
            parts = {name: _model(old[name]) for name in ("fresh", "pooled", "prior")}
            parts["departure"] = {"state": departure["state"], "ridge": _model(departure["ridge"])}
            return {"state": old["state"] | {"cold": _model(old["cold"])}} | parts
        case {"waiting": _}:  # an uplift model or a policy tree
            return {
                "state": {"flagged": np.zeros(0, np.int64)}
                | old
                | {
                    "fit": _batch_fit(old["fit"]),
                }
                | dict.fromkeys(("counts", "timeline", "tracking"))
            }
        case {"window": _}:  # `auto`
            return {"state": old | {"experts": _auto_experts(old["experts"]), "suspended": None}}
        case {"context_scaler": _}:  # `auto` for items
            history = old["history"] | {"weights": np.ones(len(old["history"]["keys"]))}
            experts = old["experts"] and _item_experts(old["experts"])
            return {
                "state": old
                | {"history": history, "experts": experts, "change": np.zeros(2), "searched": None}
            }
    return {"state": old}


def _auto_experts(old: Plain) -> Plain:
    """Migrate the experts of `auto`, dropping the scratch arrays that format 1 saved.

    Format 1 has three linear experts, which come last in the mixture. The one with the middle length of memory is
    dropped, and its weight is shared equally between the other two.
    """
    linear = _without(old["linear"], "z", "spread")
    for name in ("weights", "covariances", "drifts", "idle"):
        longest_memory, _, shortest_memory = np.split(linear[name], 3)
        linear[name] = np.concatenate([longest_memory, shortest_memory])
    mixture = old["mixture"]
    weights = np.delete(mixture["weights"], -2)
    weights[-2:] += mixture["weights"][-2] / 2
    products = np.delete(np.delete(mixture["products"], -2, axis=0), -2, axis=1)
    prior = np.delete(mixture["prior"], -2)
    gp = _without(old["gp"], "k", "v", "r2")
    n_arms, d, _ = gp["points"].shape
    return old | {
        "history": old["history"] | {"seasons": np.zeros(len(old["history"]["rewards"]))},
        "forest": old["forest"] | {"candidates": {}, "pool": np.arange(d), "random": np.ones(1, np.int64)},
        "gp": gp | {"origin": np.zeros(d, np.float32), "norms": gp["metric"] @ gp["points"] ** 2},
        "tails": old["tails"] | {"least_pulls": np.zeros(n_arms)},
        "season": plain(new_season()),
        "categories": plain(new_categories(np.zeros(0, np.int64), n_arms)),
        "linear": linear,
        "mixture": mixture | {"weights": weights, "products": products, "prior": prior},
    }


def _batch_fit(old: Plain) -> Plain:
    """Migrate the stacks of experts in an uplift model's fit. A policy tree has none, and an unfitted model is None."""
    stacks = {"main", "effects", "offset", "pairs"} & set(old or ())
    return old and old | {
        name: old[name] | {"experts": list(map(_stack_expert, old[name]["experts"]))} for name in stacks
    }


def _stack_expert(old: Plain) -> Plain:
    """Migrate one expert of an uplift model's stack."""
    if "terms" in old:
        # A sparse regression. Each term holds the column and the shape of each of its two factors.
        return {"columns": old["terms"][:, ::2], "shapes": old["terms"][:, 1::2], "sizes": old["sizes"]}
    if "heights" in old:
        # A kernel ridge regression. Format 1's kernel is exp(-r²) and "rbf" is exp(-r² / 2), so distances grow by √2.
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
    """Migrate the experts of `auto` for items: two regressions and a forest."""

    def kernel_features(old: Plain) -> Plain:
        features = {"profile": "matern32", "centres": old["centres"], "weights": old["whitening"]}
        return {"stretch": old["stretch"], "features": features}

    def regression(old: Plain) -> Plain:
        kernels = {name: kernel_features(old["basis"][name]) for name in ("context_smooth", "smooth")}
        return old | {"basis": old["basis"] | kernels}

    regressions = {name: regression(old[name]) for name in ("plain", "adapted")}
    return old | regressions | {"slants": old["forest"]["slants"], "forest": _flat_forest(old["forest"])}


def _flat_forest(old: Plain) -> dict[str, Any]:
    """Migrate the items' forest to flat arrays over all the trees' nodes.

    Format 1 has a row for each tree, and one array that holds both the splits' thresholds and the leaves' values.
    """
    trees, nodes = old["features"].shape
    roots = nodes * np.arange(trees, dtype=np.int32)
    flat_indices = np.arange(trees * nodes, dtype=np.int32).reshape(trees, nodes)
    # For a leaf, `children` gives its row of `values`, which here is the leaf's own index.
    children = np.where(old["features"] < 0, flat_indices, old["links"] + roots[:, None])
    values = old["values"].ravel()
    return {
        "roots": roots,
        "features": old["features"].ravel(),
        "thresholds": values,
        "children": children.ravel(),
        "values": values[:, None],
    }
