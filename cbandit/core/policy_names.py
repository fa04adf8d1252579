"""The policy names that are reserved, and so tell what kind of policy they name."""

LOGGED = "logged"
"""The logging policy: the one that chose a log's actions."""
RANDOM = "random"
CONTEXT_FREE = "context_free"
ALWAYS = "always:"
"""With an arm's name after it, the policy that gives that arm to every row."""


def is_single_arm(policy: str) -> bool:
    return policy.startswith(ALWAYS)


def arm_of(policy: str) -> str:
    """The arm that an `always:ARM` policy gives."""
    return policy.removeprefix(ALWAYS)


def is_baseline(policy: str) -> bool:
    """Whether every log is evaluated for this policy without being asked."""
    return policy in (LOGGED, RANDOM) or is_single_arm(policy)
