"""Words a gain in natural units, such as "27 more visits for every 1,000 customers"."""

import math
import re
from dataclasses import dataclass

_COUNTABLE = re.compile(
    r"(?:is_|has_|did_|n_|num_)?(visit|click|conversion|purchase|order|sale|sign.?up|subscription|booking|install"
    r"|download|open|view|renewal|response|donation|call|complaint|return|refund|error|cancellation|death|minute|day"
    r"|hour|session|page)(?:s|e?d)?",
    re.IGNORECASE,
)
_IRREGULAR = {
    "bought": "purchases",
    "converted": "conversions",
    "subscribed": "subscriptions",
    "died": "deaths",
}


def plural_of(column: str) -> str | None:
    """Return what a column counts, such as "visits" for `visit` or `visited`, or None if its name does not say."""
    found = _COUNTABLE.fullmatch(column)
    return f"{found[1].lower()}s" if found else _IRREGULAR.get(column.lower())


@dataclass(frozen=True)
class Units:
    """What a reward measures, and what it is a mean over."""

    measure: str  # a plural such as "visits", or a phrase such as "in 'spend'"
    is_countable: bool  # whether it takes "fewer", and not "less"
    subject: str = "row"
    is_rate: bool = False  # whether it is always given for at least 1,000 subjects, as clicks are
    sign: int = 1  # -1 if a gain is a fall
    suffix: str = ""  # such as ", after costs"

    def amount(self, gain: float, low: float, high: float) -> tuple[str, str]:
        """Return a gain and its interval, as "27 more visits for every 1,000 rows" and "20 to 34 more".

        The number of rows is 1, 1,000 or a million, and the figures have the digits that the interval warrants.
        """
        if math.isinf(high - low):  # the gain's own size then sets the digits
            return self.amount(gain, 0.95 * gain, 1.05 * gain)[0], "unbounded"
        value = self.sign * gain
        least, most = sorted((self.sign * low, self.sign * high))
        size = max(abs(least), abs(most))
        rows = 1_000_000 if size < 1e-3 else 1000 if self.is_rate else 1
        width = (most - least) * rows
        places = min(max(math.ceil(-math.log10(width / 5)), 0), 6) if width > 0 else 0
        less = "fewer" if self.is_countable else "less"

        def number(change: float) -> str:
            return f"{abs(change) * rows:,.{places}f}"

        def changed(change: float) -> str:
            return f"{number(change)} {'more' if change >= 0 else less}"

        interval = f"{changed(least)} to {changed(most)}"
        if least >= 0 or most < 0:
            nearer, further = sorted((least, most), key=abs)
            interval = f"{number(nearer)} to {changed(further)}"
        over = f"each {self.subject}" if rows == 1 else f"every {rows:,} {self.subject}s"
        return f"{changed(value)} {self.measure} for {over}{self.suffix}", interval
