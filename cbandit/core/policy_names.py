"""The reserved policy names, which show by themselves what kind of policy they stand for."""

LOGGED = "logged"
"""The logging policy: the one that chose a log's actions."""
RANDOM = "random"
CONTEXT_FREE = "context_free"
ALWAYS = "always:"
"""The prefix of `always:ARM`, the policy that gives one arm to every row."""


def is_single_arm(policy: str) -> bool:
    return policy.startswith(ALWAYS)


def arm_of(policy: str) -> str:
    """Return the arm that an `always:ARM` policy gives."""
    return policy.removeprefix(ALWAYS)


def is_baseline(policy: str) -> bool:
    """Whether this is one of the policies that are evaluated on every log, even if the user does not list them."""
    return policy in (LOGGED, RANDOM) or is_single_arm(policy)
