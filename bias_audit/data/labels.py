"""The one spelling of labels and column names."""

import re
import unicodedata

_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(?:\.0+|,00?)")


def label_key(text: str) -> str:
    """`Native American` as `native_american` and `1.0` as `1`: the form in which labels are compared."""
    folded = unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())
    key = "_".join(folded.split())
    whole = _WHOLE_NUMBER.fullmatch(key)
    return whole[1] if whole else key
