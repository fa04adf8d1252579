"""The preset policies, and `PolicySpec`, the type that any policy in a config is validated as."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Tag

from cbandit.agents.kinds import AlwaysSpec, ComposedSpec, OracleSpec, RandomSpec, UserPolicySpec
from cbandit.core.errors import suggest
from cbandit.core.policy_names import ALWAYS, arm_of, is_single_arm
from cbandit.core.settings import Spec, spell_out, with_changes

# With a pooled mean and variance, the choices do not depend on the rewards' origin or unit.
_SCALE_FREE = {"kind": "linear", "mean": "pooled", "variance": "pooled"}
_LEARNED_GP = {"kind": "gp", "lengthscale": "stretch", "nugget": "learn"}
PRESETS: dict[str, dict[str, Any]] = {
    "auto": {"model": "auto", "rule": {"kind": "ucb", "frozen": "greedy"}},
    "linucb": {"model": "linear", "rule": "ucb"},
    "lints": {"model": _SCALE_FREE, "rule": "thompson"},
    "gp_ucb": {"model": "gp", "rule": {"kind": "ucb", "alpha": 2}},
    "gp_thompson": {"model": _LEARNED_GP, "rule": "thompson"},
    "greedy": {"model": _SCALE_FREE, "rule": "greedy"},
    "context_free": {"model": _SCALE_FREE | {"features": "arms"}, "rule": "thompson"},
    "random": {"kind": "random"},
    "ucb1": {"model": "average", "rule": {"kind": "ucb", "alpha": "log"}},
    "kl_ucb": {"model": "average", "rule": "kl_ucb"},
    "beta_thompson": {"model": "average", "rule": "beta_thompson"},
    "exp3": {"model": {"kind": "average", "importance_weighted": True}, "rule": "exp3"},
    "lin_full_post": {"model": "bayesian_linear", "rule": "student_thompson", "initial_pulls": 2},
    "neural_linucb": {"model": "neural", "rule": "ucb"},
    "neural_ts": {"model": "neural", "rule": {"kind": "thompson", "scale": 0.5}},
    "oracle": {"kind": "oracle"},
    "uplift": {"model": "uplift", "rule": "greedy"},
    "tree": {"model": "tree", "rule": "greedy"},
}
DEFAULT_POLICIES = ("auto", "linucb", "lints", "gp_thompson", "greedy", "context_free", "random")
LOG_POLICIES = ("uplift", "tree", "linucb", "context_free", "random")  # the default for a log


def preset(name: object) -> dict[str, Any] | None:
    """Return the keys that a preset's name or `always:ARM` stands for, or None for any other name."""
    if isinstance(name, str) and is_single_arm(name):
        return {"kind": "always", "arm": arm_of(name)}
    return PRESETS.get(name) if isinstance(name, str) else None


def _expand_preset(given: Any) -> Any:
    """Replace a preset's name by its keys, merged with any that the user gives beside it."""
    given = spell_out(given)
    if not isinstance(given, dict) or given.get("kind", "always") == "always":
        return given
    preset_keys = preset(given["kind"])
    if preset_keys is None:
        known = suggest(given["kind"], [*PRESETS, f"{ALWAYS}ARM"])
        raise ValueError(f"there is no such preset. {known} Or give a `model` and a `rule`.")
    if given["kind"] == "tree" and "depth" in given:  # short for model.depth
        given = dict(given)
        preset_keys = with_changes(preset_keys, {"model": {"depth": given.pop("depth")}})
    return with_changes(preset_keys, given)


def _policy_tag(given: Any) -> str:
    """Return the tag of the member of `PolicySpec` that a spec or a mapping belongs to."""
    keys = vars(given) if isinstance(given, Spec) else given if isinstance(given, dict) else {}
    return "python" if "python" in keys else keys.get("kind", "composed")


PolicySpec = Annotated[
    Annotated[ComposedSpec, Tag("composed")]
    | Annotated[RandomSpec, Tag("random")]
    | Annotated[OracleSpec, Tag("oracle")]
    | Annotated[AlwaysSpec, Tag("always")]
    | Annotated[UserPolicySpec, Tag("python")],
    Discriminator(_policy_tag),
    BeforeValidator(_expand_preset),
]
