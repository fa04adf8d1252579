"""Describes a policy in words, for `cbandit inspect`."""

from cbandit.agents.agent import Agent
from cbandit.agents.kinds import PolicyBase
from cbandit.core.wording import counted, listing
from cbandit.core.yaml_text import dump_yaml
from cbandit.serving.definition import Definition
from cbandit.serving.history import History
from cbandit.tables.encoding.encoder import Encoder

_MOST_SHOWN = 20  # the most arms, costs or batches that are listed


def describe_policy(definition: Definition, spec: PolicyBase, agent: Agent, history: History) -> str:
    arms = definition.arms
    budget = definition.budget
    costs = [f"{name} {cost:g}" for name, cost in zip(arms.names, arms.costs, strict=True) if cost]
    facts = {
        "Policy": definition.name + (", frozen" if definition.frozen else ""),
        "Settings": " ".join(dump_yaml([spec.plain(defaults=False)], inline=True).split())[1:-1],
        "Source": definition.source or "started cold",
        "Items" if definition.items else "Arms": listing(arms.names, _MOST_SHOWN),
        "Costs": listing(costs, _MOST_SHOWN),
        "Rewards": _describe_rewards(definition, history),
        "Exploration": f"{100 * definition.explore:g}% of decisions are random",
        "Budget": budget
        and f"at most {100 * budget.share:g}% get another arm than {arms.names[budget.baseline]}",
        "Available": definition.available and f"the arms in the column {definition.available}",
        "Learned from": counted(agent.clock, "row"),
        "Rows held": rows_held(definition, spec, agent),
    }
    lines = [f"{label + ':':<14}{text}" for label, text in facts.items() if text]
    lines += _describe_columns("Columns", definition.encoder)
    if definition.items:
        lines += _describe_columns("The items' columns", definition.items.encoder)
    if history.updates:
        lines += ["", "Batches learned (times in UTC)"]
        if earlier := history.updates[:-_MOST_SHOWN]:
            lines.append(
                f"  {len(earlier):,} earlier, with {counted(sum(update.rows for update in earlier), 'row')}"
            )
        lines += [
            f"  {update.time}  {counted(update.rows, 'row')} from {update.source}"
            for update in history.updates[-_MOST_SHOWN:]
        ]
    return "\n".join(lines)


def rows_held(definition: Definition, spec: PolicyBase, agent: Agent) -> str:
    """Say which training rows the policy's file holds."""
    if definition.frozen:
        text = f"none. Freezing kept {definition.agreement:.1%} of its choices"
    elif any(hasattr(part, "python") for part in (spec, getattr(spec, "model", None))):
        text = "whatever your own class keeps"
    elif count := len(agent.training_rows()):
        text = f"{count:,}, which anyone with the file can read. A frozen file holds none"
    else:
        text = "none"
    if spec.transform.kind in ("ranks", "vine", "mixture", "flow"):
        text += ". Its transform holds each column's values, apart from their rows"
    return text


def _describe_rewards(definition: Definition, history: History) -> str:
    direction = "higher is better" if definition.arms.sign > 0 else "lower is better"
    return (
        f"from {history.lowest:g} to {history.highest:g}, and {direction}" if history.rewards else direction
    )


def _describe_columns(title: str, encoder: Encoder) -> list[str]:
    """Return a titled list of the columns, each with the values that it had in training or why it was left out."""
    descriptions = {part.column: part.describe_unfamiliar()[1] for part in encoder.parts}
    descriptions |= {name: f"left out as {why}" for name, why in encoder.left_out.items()}
    width = max(map(len, descriptions), default=0) + 2
    return (
        ["", title, *(f"  {name:<{width}}{text}" for name, text in descriptions.items())]
        if descriptions
        else []
    )
