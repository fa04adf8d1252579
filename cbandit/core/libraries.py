"""Finds the versions of the numerical libraries, since another version may give other results for the same seed."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from cbandit.core.settings import Spec

_CORE = ("numpy", "scipy", "numba", "llvmlite", "pandas", "scikit-learn", "pyvinecopulib")
_NEURAL = ("jax", "jaxlib", "optax")
_NEURAL_KINDS = ("neural", "flow")  # the values of `kind` or `model` that train a network


@cache
def installed_versions() -> dict[str, str]:
    """Return the version of each numerical library, leaving out the optional ones that are not installed."""
    versions = {}
    for name in (*_CORE, *_NEURAL):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def versions_used_by(spec: Spec) -> dict[str, str]:
    """Return the versions that a spec's results depend on. JAX counts only if the spec trains a network."""
    settings = (getattr(part, key, None) for part in spec.walk() for key in ("kind", "model"))
    trains_network = any(isinstance(value, str) and value in _NEURAL_KINDS for value in settings)
    return {name: number for name, number in installed_versions().items() if trains_network or name in _CORE}


def describe_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return a phrase such as "numpy 2.5.0 in place of 2.4.1" for each library in both whose version differs."""
    return [
        f"{name} {new[name]} in place of {old[name]}" for name in old if new.get(name, old[name]) != old[name]
    ]
