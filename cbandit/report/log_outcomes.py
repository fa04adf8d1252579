"""Builds the table of every policy's other outcomes."""

import pandas as pd

from cbandit.logs.phrases import interval_texts
from cbandit.logs.pooling import Pooled
from cbandit.report.findings import TextTable
from cbandit.report.log_page import Section

_NOTE = (
    "Each outcome is in its own units. The advice rests on paired changes, corrected for their number, and not on "
    "whether these intervals overlap."
)


def outcomes_section(pooled: Pooled, shown: list[str]) -> Section | None:
    """Return the page's section on the other outcomes, if there are any. Its table has the policies in `shown`."""
    if not pooled.logged.get("outcomes"):
        return None
    rows = pd.concat([pooled.breakdown(name, "outcomes", ["outcome", "other"]) for name in pooled.supported])
    means = rows[rows["other"] == ""].drop(columns="other").reset_index(drop=True)
    columns = {
        f"mean {outcome}": interval_texts(found.set_index("policy")).replace("the same", "0")
        for outcome, found in means.groupby("outcome", sort=False)
    }
    table = pd.DataFrame(columns).reindex(shown).dropna().reset_index(names="policy")
    title = "Other outcomes: doubly robust, with 95% intervals"
    return Section("Other outcomes", _NOTE, [TextTable(title, table)], [], {"outcomes": means})
