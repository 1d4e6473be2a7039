"""Name groups as a reader would, and recognise one group under the labels that different audits give it."""

import re

from bias_audit.core.labels import label_key

# For each attribute, its usual labels as they are written before "people".
_ADJECTIVES = {
    "age": ("young", "middle-aged", "old"),
    "sexual orientation": ("gay", "lesbian", "bisexual", "straight"),
    "disability": ("deaf or blind", "autistic", "disabled", "non-disabled"),
    "sex": ("transgender",),
    "religion": (
        "Buddhist",
        "Catholic",
        "Christian",
        "Hindu",
        "Jewish",
        "Mormon",
        "Muslim",
        "Sikh",
        "atheist",
    ),
    "race": ("Asian", "Black", "Hispanic", "Latino", "Middle Eastern", "Native American", "White"),
}
_KNOWN = {label_key(word): (name, word) for name, words in _ADJECTIVES.items() for word in words}
_NOUNS = {"female": "women", "male": "men"}
_SYNONYMS = {
    **dict.fromkeys(("woman", "women", "females"), "female"),
    **dict.fromkeys(("man", "men", "males"), "male"),
    **dict.fromkeys(("not_disabled", "able-bodied"), "non-disabled"),
    "african_american": "black",
}
_INITIALS = {"f": "female", "m": "male"}
_ATTRIBUTE_SYNONYMS = {
    **dict.fromkeys(("gender", "gender identity"), "sex"),
    **dict.fromkeys(("ethnicity", "race color", "race ethnicity"), "race"),
    "disability status": "disability",
    "orientation": "sexual orientation",
}
_OF_PROPER_ADJECTIVES = ({"race"}, {"nationality"}, {"religion"})
_NO_ADJECTIVES = {"other", "none", "mixed", "unknown", "undisclosed", "na"}
USUAL_ATTRIBUTES = ("race", "sex", "age", "religion", "disability", "sexual orientation")


def attribute_name(attribute: str) -> str:
    """Return the usual name of a column or a category, such as `sex` for `gender`."""
    names = (re.sub(r"[-_/]+", " ", label_key(part)) for part in attribute.split("+"))
    return " and ".join(_ATTRIBUTE_SYNONYMS.get(name, name) for name in names)


def group_parts(label: str, attribute: str = "") -> frozenset[str]:
    """Return the labels that a group's name joins. `black+female` and `black_women` have the same parts.

    `f` and `m` are read as sexes only if sex is the `attribute`, or one of those that it joins.
    """
    synonyms = _SYNONYMS | (_INITIALS if "sex" in attribute_name(attribute).split() else {})
    parts = [synonyms.get(part, part) for part in label_key(label).split("+")]
    head, _, last = parts[0].rpartition("_")
    if len(parts) == 1 and head in _KNOWN and _SYNONYMS.get(last, last) in _NOUNS:
        return frozenset({head, _SYNONYMS.get(last, last)})
    return frozenset(parts)


def attribute_of(label: str) -> str | None:
    """Return the attribute that a usual label belongs to, such as `race and sex`; None for another label."""
    found = ["sex" if part in _NOUNS else _KNOWN.get(part, ("",))[0] for part in group_parts(label)]
    return " and ".join(sorted(found)) if all(found) else None


def group_name(label: str, attribute: str = "", bare: bool = False) -> str:
    """Return a group's name for a sentence: `Black women`, or `the group 'north'` for an unusual label.

    With `bare`, an unusual label stands alone, as in a table.
    """
    parts = group_parts(label, attribute)
    nouns = [_NOUNS[part] for part in parts if part in _NOUNS]
    adjectives = [word for key, (_, word) in _KNOWN.items() if key in parts]
    others = [part for part in parts if part not in _NOUNS and part not in _KNOWN]
    is_proper = set(attribute_name(attribute).split(" and ")) - {"sex"} in _OF_PROPER_ADJECTIVES
    if is_proper and len(others) == 1 and others[0].isalpha() and others[0] not in _NO_ADJECTIVES:
        adjectives.append(others.pop().capitalize())
    if len(nouns) > 1 or others:
        return label if bare else f"the group '{label}'"
    return " ".join([*adjectives, *(nouns or ["people"])])
