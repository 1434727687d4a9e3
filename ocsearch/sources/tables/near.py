"""Names that are near a known one: ``ra_1``, ``RA2000``, ``gaiaGmag``, ``parallax_mas``."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache

#: A unit in brackets, which may hold others: "logt [log(yr)]".
BRACKETS = re.compile(r"(?<=[\w*)\]])[\s_]*[(\[]((?:[^()\[\]]|[(\[][^()\[\]]*[)\]])*)[)\]]\s*$")

# Only words that leave the quantity what it is. With any other (ra_error, g_sdss, parallax_hip) a name is a hint.
_ANYWHERE = "gaia|g?e?dr_?[1-4]|mag|star|obs|observed|my|icrs|j?20[01][0-9]|t[12]"
_AFTER = (
    "ep|epoch|fk5|deg|degrees?|rad|radians?|hours?|hrs?|(?<=ra_)h|hms|dms|arcsec|arcmin|mas|per|yr|km_?s|value"
    "|(?<![0-9])[1-9](?![0-9])|(?<=_)[xy]"
)


@dataclass(frozen=True)
class Wanted:
    """What a reader looks for in a table."""

    #: Of the columns that it knows. With none it keeps every column.
    keys: frozenset[str]
    keeps_all: bool = False
    #: Whether a table with these columns could be the one meant, among the sheets of a workbook or in an archive.
    suits: Callable[[list[str]], bool] | None = None

    def knows(self, name: object) -> bool:
        return key(name) in self.keys or (bool(self.keys) and label(name, self.keys) is not None)

    def count(self, names: Iterable[str]) -> int:
        return len({key(name) for name in names if self.knows(name)})

    def kept(self, names: Iterable[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if self.keeps_all or not self.keys or self.knows(name)]


def key(name: object) -> str:
    """What is left of a column's name when case, punctuation and a bracketed unit are ignored."""
    return re.sub(r"[\W_]", "", BRACKETS.sub("", str(name))).lower()


def label(name: object, keys: frozenset[str]) -> str | None:
    """What a name adds to one of ``keys``, such as "1" or "gaia"; None if it is not near any."""
    match = _pattern(keys).fullmatch(re.sub(r"[\W_]+", "_", BRACKETS.sub("", str(name))).strip("_").lower())
    return match and (match[1] + match[2]).replace("_", "")


@cache
def _pattern(keys: frozenset[str]) -> re.Pattern[str]:
    # Half of a doubled letter may be missing: "paralax".
    cores = "|".join("_?".join(each).replace("l_?l", "ll?") for each in sorted(keys, key=lambda k: (-len(k), k)))
    return re.compile(rf"((?:(?:{_ANYWHERE})_?){{0,3}}?)(?:{cores})((?:_?(?:{_ANYWHERE}|{_AFTER})){{0,3}})")


def resembling(theirs: Collection[str], keys: frozenset[str]) -> list[str]:
    """The names that a user may have meant for one of ``keys``, the nearest first. They are too far to be taken."""

    def likeness(name: str) -> float:
        words = {word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}
        if words & {"e", "err", "error", "corr", "flux"}:
            return 0.0
        ratio = max(SequenceMatcher(None, key(name), each).ratio() for each in keys)
        holds = words & keys or any(len(each) > 3 and each in key(name) for each in keys)
        return ratio + bool(holds) + (label(name, keys) is not None)

    scores = {str(name): likeness(str(name)) for name in theirs}
    return sorted((name for name in scores if scores[name] >= 0.75), key=lambda name: -scores[name])[:5]


def gaias_g(options: list[str], theirs: Collection[str]) -> list[str]:
    """Of the names that may be Gaia's G, the likeliest. Other surveys have a g, in lower case and beside r and i."""
    options = [name for name in options if "Gmag" in name or name == "G" or not _is_beside_r_and_i(name, theirs)]
    for sign in ("(?i)^phot.?g.?mean.?mag$", "^Gmag$", "(?i)gaia|dr_?[2-4]|phot.?g.?mean", "^G$", "G"):
        if best := [name for name in options if re.search(sign, name)]:
            return best
    return options


def _is_beside_r_and_i(name: str, theirs: Collection[str]) -> bool:
    # A lone r is more often a radius.
    enough = any if "mag" in name.lower() else all
    return any(
        enough(name[: g.start()] + band + name[g.end() :] in theirs for band in ("ri" if g[0] == "g" else "RI"))
        for g in re.finditer("[gG]", name)
    )
