"""Describes a policy in words, for `cbandit inspect`."""

from typing import TYPE_CHECKING

from cbandit.agents.agent import Agent
from cbandit.agents.kinds import PolicyBase
from cbandit.core.wording import counted, figure, joined, listing, with_span
from cbandit.core.yaml_text import dump_yaml
from cbandit.serving.definition import Definition
from cbandit.serving.history import Change, History, Review, Update
from cbandit.tables.encoding.encoder import Encoder

if TYPE_CHECKING:
    import pandas as pd

_CHANGES = {Change.NONE: "no", Change.LEVEL: "level", Change.ARMS: "arms", None: ""}
_MOST_SHOWN = 20  # the most arms, costs or batches that are listed


def describe_policy(definition: Definition, spec: PolicyBase, agent: Agent, history: History) -> str:
    arms = definition.arms
    budget = definition.budget
    costs = [f"{name} {cost:g}" for name, cost in zip(arms.names, arms.costs, strict=True) if cost]
    costs += [f"{name} in the column {column}" for name, column in arms.cost_columns.items()]
    facts = {
        "Policy": definition.name + (", frozen" if definition.frozen else ""),
        "Settings": " ".join(dump_yaml([spec.plain(defaults=False)], inline=True).split())[1:-1],
        "Source": definition.source or "started cold",
        "Items" if definition.items else "Arms": listing(arms.names, _MOST_SHOWN),
        "Costs": listing(costs, _MOST_SHOWN),
        "Cost weight": arms.cost_weight != 1 and f"{arms.cost_weight:g}",
        "Rewards": _describe_rewards(definition, history),
        "Also counts": listing(f"{weight:g} × {name}" for name, weight in definition.outcome_weights.items()),
        "Exploration": _describe_exploration(definition),
        "Time": definition.time and f"in the column {definition.time}",
        "Budget": budget
        and budget.cost_limit is None
        and f"at most {100 * budget.share:g}% get another arm than {arms.names[budget.baseline]}",
        "Cost limit": budget
        and budget.cost_limit is not None
        and f"a mean cost of at most {budget.cost_limit:g}",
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
        lines += _describe_updates(history.updates[-_MOST_SHOWN:])
    return "\n".join(lines)


def history_frame(history: History) -> pd.DataFrame:
    """Return a row for each batch that was learned. See `Review` for the columns."""
    import pandas as pd

    rows = [(*update[:3], *update.review, ", ".join(update.added)) for update in history.updates]
    frame = pd.DataFrame(rows, columns=[*Update._fields[:3], *Review._fields, "added"])
    return frame.astype(dict.fromkeys(Review._fields, "float") | {"change": "str"})


def _describe_updates(updates: list[Update]) -> list[str]:
    """Return a table with a line for each batch, under which is a line for anything that it added to the policy."""
    header = ["time", "batch", "expected", "earned", "gain over random", "changed", "choices changed"]
    table = [header, *map(_update_cells, updates)]
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    lines = []
    for cells, added in zip(
        zip(*padded, strict=True), [(), *(update.added for update in updates)], strict=True
    ):
        lines.append("  " + "  ".join(cells).rstrip())
        if added:
            lines.append(f"    new: {joined(added)}")
    return lines


def _update_cells(update: Update) -> list[str]:
    earned, expected, gain, low, high, change, _, choices_changed = update.review
    return [
        update.time,
        f"{counted(update.rows, 'row')} from {update.source}",
        "" if expected is None else figure(expected),
        "" if earned is None else figure(earned),
        "" if gain is None or low is None or high is None else with_span(gain, low, high),
        _CHANGES[change],
        "" if choices_changed is None else f"{choices_changed:.0%}",
    ]


def _describe_exploration(definition: Definition) -> str:
    explore = definition.exploration
    return (
        "auto, as its uncertainty warrants"
        if explore == "auto"
        else f"{100 * explore:g}% of decisions are random"
    )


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
    if spec.transform.kind == "python":
        text += ". Its transform holds the rows that it was fitted to"
    return text


def _describe_rewards(definition: Definition, history: History) -> str:
    direction = "higher is better" if definition.arms.sign > 0 else "lower is better"
    return (
        f"from {history.lowest:g} to {history.highest:g}, and {direction}" if history.rewards else direction
    )


def _describe_columns(title: str, encoder: Encoder) -> list[str]:
    """Return a titled list of the columns, each with the values that it had in training or why it was left out."""
    descriptions = {part.column: part.description for part in encoder.parts}
    descriptions |= {
        name: f"left out as {why}. {why.remedy or ''}".strip(". ") for name, why in encoder.left_out.items()
    }
    width = max(map(len, descriptions), default=0) + 2
    return (
        ["", title, *(f"  {name:<{width}}{text}" for name, text in descriptions.items())]
        if descriptions
        else []
    )
