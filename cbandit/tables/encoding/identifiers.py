"""Tells a category's levels from values that must not become levels: people's ids, addresses and free text.

A saved policy holds its levels as they were written, so a column that singles people out is used only if it is named.
"""

import re
from typing import TYPE_CHECKING

from cbandit.tables.encoding.column import ID_NAME, LeftOut

if TYPE_CHECKING:
    import pandas as pd

FEW_LEVELS = 50
"""Up to this many values are levels, unless most of them occur only once."""
_FEWEST_PEOPLE = 20  # a column named `member` with fewer values than this holds types of member
# The rows that a level needs on average: in general, if the column may well hold people, and if it surely does not.
_ROWS_PER_LEVEL = 5
_ROWS_PER_OPAQUE_ID = 20
_ROWS_PER_THING = 2
_WORDS_OF_PROSE = 4

_OCTET = r"(25[0-5]|2[0-4]\d|1?\d?\d)"
PERSONAL = re.compile(
    r"[\w.%+-]+@[\w-]+(\.[\w-]+)*\.(?!png|jpg|gif|webp|svg)[^\W\d_]{2,}"  # an e-mail address, but not logo@2x.png
    r"|^\+\d(?:[ ().-]{0,2}\d){7,14}$|^\(?\d{3}\)?[ .-]?\d{3}[ .-]\d{4}$"  # a phone number
    rf"|^(?=\d\d){_OCTET}(\.{_OCTET}){{3}}(?<!\.0)$"  # an IP address, but not a version such as 1.4.2.7 or 120.0.0.0
    r"|^[A-Z]{2}\d\d ?[A-Z\d]{4}( ?\d){8,26}$|^\d{4}([ -]\d{4}){3}$|^\d{3}-\d\d-\d{4}$"  # an IBAN, a card, an SSN
)
"""Text with which a person can be reached or charged. It never becomes a level, even in a column that is named."""

# The next three match a column's name once `_words_of` has split it.
_PERSONS_OWN_ID = re.compile(
    r"(^| )(cust|customer|client|user|member|patient|person|visitor|account|household|subscriber|student|employee)"
    r" ?(id|uuid|guid|key|no|nr|number|ref)$"
)
_PERSON_NAME = re.compile(
    r"(^| )(cust|customer|client|user|usr|member|patient|person|people|visitor|account|acct|household|subscriber"
    r"|player|student|employee|participant|subject|respondent|recipient|donor|buyer|shopper|guest|passenger|borrower"
    r"|contact|lead|cookie|session|card|loyalty|kunde|kunden|cliente|usuario|utilisateur)s?"
    r" ?(id|uuid|guid|key|no|nr|num|number|nummer|code|ref|hash|name)?$"
    r"|^id (of |de |del )?(cust|client|user|usuario|member|patient|person|kunde)"
    r"|^((first|last|full|given|family|sur|nick) ?)?name$|^(u|p|c|uu|gu)?id$|(^| )(login|idfa|gaid|ssn|mrn)$"
    r"|(^| )(device|advertising|anonymous|distinct|pseudo) ?id$"
    r"|(^| )(address|addr|street|adresse|direccion|e ?mail|phone|mobile|ip)( ?(line|no|number|hash|id))? ?\d?$"
)
_THING_NAME = re.compile(
    r"(^| )(store|shop|branch|outlet|site|school|clinic|hospital|warehouse|restaurant|hotel|city|town|county|district"
    r"|region|state|country|market|zip|postcode|postal|product|item|sku|brand|category|model|campaign|ad|creative"
    r"|publisher|app|domain|page|placement|merchant|vendor|seller|station|airport|route)s?( ?(id|no|code|name))?$"
)
_STREET_ADDRESS = (
    r"(?i)^(?:\w+ \w+, )?\d+\w?,? .*\b(?:st|street|ave|avenue|rd|road|lane|ln|drive|dr|blvd|boulevard|way|court|ct"
    r"|place|rue|calle|via)\b|(?:strasse|straße|str\.|weg|platz|gasse|straat|laan|gatan|vej|gata) \d+"
    r"|^(?:rue|calle|via|avenida|rua) .* \d+"
)
_OPAQUE = r"(?i)[0-9a-f-]{16,}"  # a hash or a UUID
_UNSPACED_LETTER = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"  # Thai to Chinese


def why_no_category(name: str, counts: pd.Series[int], is_example: bool) -> LeftOut | None:
    """Return why a column that the user has not named is no category, or None if it is one.

    `counts` has the rows of each distinct value. With `is_example`, the rows may show each level only once.
    """
    n_levels = len(counts)
    rows_per_level = counts.sum() / n_levels
    is_mostly_distinct = n_levels > 5 and rows_per_level < 2
    if is_persons_own_id(name):
        return LeftOut.IDS
    values = counts.index.to_series().head(2000)
    if n_levels <= _FEWEST_PEOPLE and not is_mostly_distinct:
        return LeftOut.FREE_TEXT if rows_per_level == 1 and is_prose(values) else None
    words = _words_of(name)
    is_thing = bool(_THING_NAME.search(words))
    if _PERSON_NAME.search(words) or (not is_thing and values.str.contains(_STREET_ADDRESS).mean() > 0.5):
        return LeftOut.IDS
    if is_prose(values) and (n_levels > FEW_LEVELS or is_mostly_distinct):
        return LeftOut.FREE_TEXT
    if n_levels <= FEW_LEVELS:
        rows_needed = 2 if is_mostly_distinct and not is_example else 1
    elif is_thing:
        rows_needed = 1 if is_example else _ROWS_PER_THING
    elif ID_NAME.search(name) or values.str.fullmatch(_OPAQUE).mean() > 0.5:
        rows_needed = _ROWS_PER_OPAQUE_ID
    else:
        rows_needed = _ROWS_PER_THING if is_example else _ROWS_PER_LEVEL
    if rows_per_level >= rows_needed:
        return None
    return LeftOut.FREE_TEXT if values.str.contains(" ").mean() > 0.2 else LeftOut.IDS


def is_persons_own_id(name: str) -> bool:
    """Return whether a name, such as customer_no, says that a column singles people out, whatever its values are."""
    return bool(_PERSONS_OWN_ID.search(_words_of(name)))


def is_prose(values: pd.Series[str]) -> bool:
    """Return whether texts are longer than names are. In a script without spaces, two letters count as a word."""
    words = 1 + values.str.count(" ") + values.str.count(_UNSPACED_LETTER) / 2
    return bool(words.mean() >= _WORDS_OF_PROSE)


def _words_of(name: str) -> str:
    """Split a name such as customerId or CUSTOMER_ID into lower-case words."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower().strip()
