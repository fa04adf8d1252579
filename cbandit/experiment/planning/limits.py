"""Estimates a run's memory, and refuses a run that is too large or whose parts do not fit together."""

from cbandit.agents.kinds import ComposedSpec, PolicyBase
from cbandit.agents.oracle import ORACLE_ONLY_IN_PLAY
from cbandit.agents.training import SAMPLE_ROWS
from cbandit.copulas.vine import FEWEST_VINE_ROWS
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.memory import refuse_beyond_memory
from cbandit.core.offers import MAX_ARMS
from cbandit.core.outline import ItemsOutline, Outline
from cbandit.experiment.configs.config import Config
from cbandit.models.features import FeaturesSpec
from cbandit.problems.base import CHUNK
from cbandit.problems.logged import LoggedSpec

# Bytes for each feature and each arm: a chunk of rounds in float64, and the copies made while it is drawn.
_CHUNK_BYTES = 8 * CHUNK * 6
_TRACE_BYTES = 2 * 20  # for each number in a trace: its digits, and a copy on the way to the file
_FEWEST_LOGGED = 20  # rows in each log of `kind: logged`
_CURVE_BYTES = 1000  # for each point of a policy's average curves, in the report's tables
_TOTALS_BYTES = 2000  # for each replication of a policy: its job, and its rows in the tables


def _training_rounds(config: Config, outline: Outline) -> int:
    """Return the number of training rounds. Raises InputError if `protocol.train` does not suit the problem."""
    protocol = config.protocol
    trained = protocol.training_rounds(outline.rounds)
    if protocol.train and not 0 < trained < outline.rounds:
        raise InputError(
            f"protocol.train = {protocol.train:g}: of the {outline.rounds:,} rounds, this leaves none to "
            f"{'score' if trained else 'train on'}. Allowed: a share below 1, or a count below {outline.rounds:,}."
        )
    if protocol.train and outline.has_tasks:
        raise InputError(
            f"protocol.train = {protocol.train:g}: with tasks, a policy starts from what it carries. Leave it out."
        )
    if protocol.test and outline.has_tasks:
        raise InputError(
            f"protocol.test = {protocol.test}: with tasks, new rounds belong to a new problem. Leave it out."
        )
    return trained


def environment_memory(config: Config, outline: Outline) -> float:
    """Return the bytes that the environment needs in one job. Raises InputError if they do not fit in memory."""
    d = len(outline.features)
    n_arms = len(outline.arms)
    trained = _training_rounds(config, outline)
    if config.environment.kind == "log":
        return _log_memory(outline.rounds, d, max(n_arms, outline.width))
    if outline.items:
        return _items_memory(outline.items, d, min(max(trained, SAMPLE_ROWS), outline.rounds), trained)
    size = (d + n_arms) * _CHUNK_BYTES * min(outline.rounds / CHUNK, 1) + 8 * trained * n_arms * (d + 4)
    if config.environment.kind == "copula":
        size += 24 * d * d
    what = f"environment: {d:,} features, {n_arms:,} arms and {trained:,} training rounds"
    refuse_beyond_memory(size, what, "Lower d, K or protocol.train.")
    return size


def _items_memory(items: ItemsOutline, d: int, first_rounds: int, trained: int) -> float:
    """Return the bytes for an environment of items, or refuse it.

    The `first_rounds` are in memory all at once, for scaling and for training. Later rounds come in small chunks.
    """
    m = len(items.features)
    size = 8.0 * items.offered * (first_rounds * (3 * m + 8) + trained * 2 * (d + m))
    size += len(items.ids) * (16 * m + 100)  # the catalogue
    what = (
        f"environment: {first_rounds:,} rounds of {items.offered:,} among {len(items.ids):,} items of "
        f"{m:,} features"
    )
    refuse_beyond_memory(size, what, "Use fewer options, features or training rounds.")
    return size + d * _CHUNK_BYTES


def _log_memory(rows: int, d: int, n_arms: int) -> float:
    """Return the bytes for evaluating a log, or refuse it.

    The log's models copy its contexts several times, and each estimate holds a number for every row and arm.
    """
    size = 8.0 * rows * (9 * d + 8 * n_arms + 25) + 8 * 4 * (d + min(n_arms, MAX_ARMS)) ** 2
    what = f"environment: a log of {rows:,} rows, {d:,} features and {n_arms:,} arms"
    refuse_beyond_memory(size, what, "Leave columns out, or evaluate a sample of the rows.")
    return size


def check_logging(config: Config, outline: Outline, cache: Cache) -> float:
    """For `kind: logged`, check the logging policy and the size of its logs. Returns the bytes that they need."""
    environment = config.environment
    if not isinstance(environment, LoggedSpec):
        return 0.0
    rows = outline.rounds - _training_rounds(config, outline)
    if rows < _FEWEST_LOGGED:
        raise InputError(
            f"environment.T: a log needs at least {_FEWEST_LOGGED} rows, and these would have {rows}."
        )
    playing = config.but(environment=environment.problem, policies={"logging": environment.logging})
    try:
        size = check_policy("logging", playing, outline, cache)
    except InputError as error:
        raise InputError(str(error).replace("policies.logging", "environment.logging", 1)) from error
    option_numbers = outline.width * len(outline.items.features) if outline.items else 0
    n_rounds = outline.rounds + config.protocol.test
    return size + _log_memory(n_rounds, len(outline.features) + option_numbers, outline.width)


def check_policy(name: str, config: Config, outline: Outline, cache: Cache) -> float:
    """Raise InputError if the policy cannot run in this environment. Returns the bytes that it needs."""
    policy = config.policies[name]
    trained = _training_rounds(config, outline)
    scored = outline.rounds - trained
    is_evaluated = config.environment.kind in ("log", "logged")
    if policy.is_oracle and config.environment.kind == "log":
        raise InputError(f"policies.{name}: {ORACLE_ONLY_IN_PLAY}. A log shows one arm's reward a row.")
    if name in getattr(config.environment, "candidates", ()):
        raise InputError(
            f"environment.candidates.{name}: a policy has that name. Give the candidate another."
        )
    if name in getattr(config.environment, "rankings", ()):
        raise InputError(f"environment.rankings.{name}: a policy has that name. Give the ranking another.")
    if policy.batch and not is_evaluated:
        raise InputError(
            f"policies.{name}: it learns from a whole log at once and never explores, so it cannot play a "
            "simulation or a table. Use it with `evaluate`, or play auto here."
        )
    if policy.carry != "none" and not outline.has_tasks:
        raise InputError(
            f"policies.{name}.carry = {policy.carry}: there are no tasks to carry anything between. A table takes "
            "environment.task, and the simulator environment.tasks."
        )
    model = getattr(policy, "model", None)
    lacks_arm_features = (
        isinstance(model, FeaturesSpec) and model.uses_arm_features and model.arm_features is None
    )
    played = getattr(config.environment, "problem", config.environment)
    if lacks_arm_features and getattr(played, "world", None) and not outline.items:
        raise InputError(
            f"policies.{name}.model.arm_features: the world draws none, so give a list for each arm, a CSV file, or "
            "{random: COUNT}."
        )
    kind = policy.transform.kind
    if kind in ("vine", "mixture", "flow") and outline.rounds < FEWEST_VINE_ROWS:
        reason = f"a {kind} needs {FEWEST_VINE_ROWS} contexts, and there are {outline.rounds}."
        raise InputError(f"policies.{name}.transform = {kind}: {reason}")
    trace_size = 0.0
    if config.trace:
        option_columns = len(outline.items.features) + outline.width if outline.items else 0
        trace_size = float(_TRACE_BYTES * scored * (len(outline.features) + 4 + option_columns))
    refuse_beyond_memory(trace_size, f"trace: {scored:,} rounds", "Lower T, or leave out --trace.")
    learns = config.protocol.learn or is_evaluated
    return trace_size + check_model(name, policy, outline, cache, scored if learns else 0, trained)


def check_model(
    name: str, policy: PolicyBase, outline: Outline, cache: Cache, rewards: int, trained: int
) -> float:
    """Raise InputError if the policy's model does not suit the problem or the memory. Returns the bytes it needs.

    The model first learns `trained` rounds that show every arm's reward, and then `rewards` single rewards.
    """
    try:
        policy.check(outline, cache)
    except InputError as error:
        raise InputError(f"policies.{name}.{error}") from error
    size = policy.memory(outline, rewards, trained)
    if isinstance(policy, ComposedSpec):
        what = (
            f"{rewards + trained:,} rounds of {len(outline.features):,} features and {outline.width:,} arms"
        )
        if outline.items:
            what += f" of {len(outline.items.features):,} features"
        key = f"policies.{name}.model = {policy.model.kind}"
        refuse_beyond_memory(size, f"{key}: learning from {what}", policy.model.if_too_large)
    return size


def check_results(n_entries: int, replications: int, n_rounds: int) -> None:
    """Raise InputError if the results of all the policies and replications would not fit in memory."""
    size = n_entries * (_TOTALS_BYTES * replications + _CURVE_BYTES * min(n_rounds, 1000))
    what = f"replications: the results of {n_entries * replications:,} policy runs"
    refuse_beyond_memory(size, what, "Ask for fewer.")
