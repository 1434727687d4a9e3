"""Tables in delimited text. pyarrow parses them; this module only says where the header is."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import IO

import pyarrow as pa
import pyarrow.csv

from ocsearch.errors import InputError
from ocsearch.sources.columns import key

#: The header of Gaia's bulk files comes after 1,000 lines of comments.
HEADER_WITHIN = 3000
LINES_AT_ONCE = 20_000

#: Not a comment (though "#N/A" may start a row), and more than a rule, a fence or bare separators.
_HAS_DATA = re.compile(r"(?!\s*#(?!N/A|[A-Z/0]+[!?]))\W*\w")
_UNIT = re.compile(r"\W*(deg|degrees?|rad|h:m:s|arcsec|arcmin|mas|mag)\b[^,;]{0,8}")


def read_text(
    stream: IO[str], wanted: Collection[str], pad_rows: bool
) -> tuple[Iterator[pa.Table], dict[str, str], list[str]]:
    """Parse delimited text into strings.

    Returns
    -------
    tuple
        The rows in batches, the units that a row under the header declares, and the lines above the header.
    """
    head = [line.lstrip("\ufeff") for line in islice(stream, HEADER_WITHIN)]
    if not any(map(str.strip, head)):
        raise InputError("the file is empty: save or download it again")
    at = _header_line(head, wanted)
    separator, names = _split(head[at])
    body = filter(_HAS_DATA.match, chain(head[at + 1 :], stream))
    first = list(islice(body, 1))
    cells = _split(first[0], separator)[1] if first else []
    has_units = any(map(_UNIT.fullmatch, cells)) and not any(re.match(r"[+-]?\.?\d+[.,]", cell) for cell in cells)
    # Downloads that were joined end to end repeat the header and the units.
    headings = {head[at], *(first if has_units else ())}
    rows = (line for line in chain(first, body) if line.lstrip("\ufeff") not in headings)
    if separator == " ":
        rows = (" ".join(line.split()) + "\n" for line in rows)
    elif pad_rows:
        rows = (line.rstrip("\n") + separator * (len(names) - len(_split(line, separator)[1])) + "\n" for line in rows)
    units = dict(zip(names, cells, strict=True)) if has_units and len(cells) == len(names) else {}
    return _batches(rows, names, separator, wanted), units, head[:at]


def _header_line(lines: list[str], wanted: Collection[str]) -> int:
    """The first line that names most of the wanted columns; TOPCAT and numpy write it as a comment."""
    # A header comes before the rows, so there is no need to look far into them.
    plain = [i for i, line in enumerate(lines) if _HAS_DATA.match(line)]
    last = plain[:30][-1] if plain else len(lines) - 1
    known = [len({key(name) for name in _split(line)[1]}.intersection(wanted)) for line in lines[: last + 1]]
    eligible = {*plain[:30], *(i - 1 for i in plain[:1] if i), *(i for i, count in enumerate(known) if count > 1)}
    return max(sorted(eligible) or [last], key=lambda i: (known[i], i in plain[:30]))


def _split(line: str, separator: str = "") -> tuple[str, list[str]]:
    """A line's separator, unless given, and its cells."""
    if not separator:
        line = line.lstrip("# ")
        separator = max(",;\t|", key=line.count)
        if separator not in line and len(line.split()) > 1 and key(line) not in ("sourceid", "clustername"):
            separator = " "
    line = line.strip() if separator == " " else line.rstrip("\n")
    return separator, [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _batches(rows: Iterable[str], names: list[str], separator: str, wanted: Collection[str]) -> Iterator[pa.Table]:
    kept = [name for name in dict.fromkeys(names) if not wanted or key(name) in wanted] or names[:1]
    schema = pa.schema(dict.fromkeys(kept, pa.string()))
    yield schema.empty_table()
    while lines := list(islice(rows, LINES_AT_ONCE)):
        try:
            yield pyarrow.csv.read_csv(
                io.BytesIO("".join(lines).encode()),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=schema, include_columns=kept),
            )
        except pa.ArrowInvalid as error:
            cause = " ".join(str(error).split(": ", 2)[-1].split())[:130]
            raise InputError(f"a row does not fit the header ({cause}): mend it, or download the file again") from None
