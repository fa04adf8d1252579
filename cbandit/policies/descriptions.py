"""What a policy is, in a line."""

from cbandit.core.settings import Spec
from cbandit.policies.kinds import ComposedSpec, PolicyBase, UserPolicySpec


def describe_policy(spec: PolicyBase) -> str:
    """From the first line of its spec's docstring, or those of its model and rule."""
    if isinstance(spec, ComposedSpec):
        blind = "" if spec.contextual else " It ignores the features."
        return f"Model: {_summary(spec.model)} Rule: {_summary(spec.rule)}{blind}"
    return "Your own class." if isinstance(spec, UserPolicySpec) else _summary(spec)


def _summary(spec: Spec) -> str:
    paragraph = (type(spec).__doc__ or f"{getattr(spec, 'kind', 'other')}.").split("\n\n")[0]
    return " ".join(paragraph.replace("`", "").split())
