"""The standard problems that a config can give by name, such as `environment: wheel`."""

from typing import Any

from cbandit.core.settings import spell_out, with_changes

_TESTBED = {"kind": "copula", "T": 1000, "d": 0}
_CURVED = {"kind": "copula", "T": 10_000, "K": 4, "d": 0, "items": {"kind": "fresh", "features": 20}}
NAMED: dict[str, dict[str, Any]] = {
    "gaussian_testbed": _TESTBED | {"reward": {"kind": "arms", "means": "norm", "noise": 1}},
    "bernoulli_testbed": _TESTBED | {"reward": {"kind": "arms", "means": "uniform", "noise": "bernoulli"}},
    "wheel": {"kind": "copula", "T": 2000, "K": 5, "d": 2, "dependence": "independent", "reward": "wheel"},
    **{h: _CURVED | {"reward": {"kind": "curved", "curve": h, "noise": 1}} for h in ("h1", "h2", "h3")},
}


def expand(given: Any) -> Any:
    """Return the environment that a problem's name, or `{kind: NAME, key: change}`, stands for.

    Any other environment is returned as it is.
    """
    keys = spell_out(given)
    name = keys.get("kind") if isinstance(keys, dict) else None
    if not isinstance(name, str) or name not in NAMED:
        return given
    return with_changes(NAMED[name], keys)
