"""Writes the sentences of a run's report that say what each policy is, and which rounds were played."""

from collections.abc import Iterator
from pathlib import Path

from cbandit.agents.kinds import AlwaysSpec, ComposedSpec, PolicyBase, UserPolicySpec
from cbandit.core.cache import Cache
from cbandit.core.outline import Outline
from cbandit.core.settings import Spec
from cbandit.core.wording import counted
from cbandit.experiment.configs.config import Config
from cbandit.models.features import FeaturesSpec

_CARRY_SENTENCES = {
    "none": "",
    "all": " It carries all that it knows into the next task.",
    "learned": " It starts each task from a prior learned from the earlier ones.",
}


def _summary(spec: Spec) -> str:
    """Return the first line of the docstring of a spec's class, without backticks or a full stop."""
    return (type(spec).__doc__ or type(spec).__name__).strip().splitlines()[0].replace("`", "").rstrip(".")


def describe_policy(policy: PolicyBase) -> str:
    return _describe_choices(policy) + _CARRY_SENTENCES[policy.carry]


def _describe_choices(policy: PolicyBase) -> str:
    if isinstance(policy, AlwaysSpec):
        return f"Always the arm {policy.arm}."
    if isinstance(policy, UserPolicySpec):
        return f"The user's own class {policy.python.rpartition(':')[2]}."
    if not isinstance(policy, ComposedSpec):
        return f"{_summary(policy)}."
    context = "" if policy.contextual else ", without the context"
    transform = "" if policy.transform.kind == "none" else f" Transform: {policy.transform.kind}."
    return f"Model: {_summary(policy.model)}{context}. Choice: {_summary(policy.rule)}.{transform}"


def describe_rounds(config: Config, outline: Outline, cache: Cache) -> str:
    """Say which rounds each replication plays. The environment must not be a user's log."""
    environment = config.environment
    trained = config.protocol.training_rounds(outline.rounds)
    if environment.kind == "logged":
        playing = config.but(environment=environment.problem, protocol=config.protocol.but(test=0))
        n_test = config.protocol.test
        truth = counted(n_test, "further round") if n_test else "the log's own rounds"
        return (
            f"{describe_rounds(playing, outline, cache)} The logging policy plays them. "
            f"{describe_policy(environment.logging)} A policy's true value is its expected reward in {truth}."
        )
    if environment.kind == "table":
        available = environment.but(T=None).outline(cache).rounds
        how = "in a random order" if environment.shuffle else "from the top, in the file's order"
        if environment.task is not None:
            how = (
                f"task by task, {'in a random order' if environment.shuffle else 'in the order of the file'}"
            )
        if environment.replace:
            how = "drawn with replacement"
        played = f"{outline.rounds:,} rounds from the {available:,} that {environment.data_name} has, {how}"
    else:
        played = f"{counted(outline.rounds, 'simulated round')} with {counted(len(outline.arms), 'arm')}"
        if environment.kind == "copula" and environment.tasks:
            played += f", as {environment.tasks.count:,} tasks"
    training = f" The first {trained:,} show every arm's reward, and are not scored." if trained else ""
    tested = config.protocol.test
    test = f" Simple regret is scored on {counted(tested, 'further round')}." if tested else ""
    return f"Each replication plays {played}.{training}{test}"


def arm_feature_notes(config: Config, outline: Outline) -> Iterator[str]:
    """Yield a note on the order of the arms, for each `arm_features` that is matched to them by position."""
    for spec in config.walk():
        given = spec.arm_features if isinstance(spec, FeaturesSpec) else None
        # A simulator's arms are numbered, so the order of a list in the config needs no note.
        if isinstance(given, Path) or (isinstance(given, tuple) and config.environment.kind != "copula"):
            from cbandit.tables.arm_features import order_note, read_arm_features

            if not isinstance(given, Path):
                yield order_note("arm_features", outline.arms)
            elif read_arm_features(given, outline.arms).by_position:
                yield f"{order_note(given.name, outline.arms)} To match them by name, add a column `arm`."
