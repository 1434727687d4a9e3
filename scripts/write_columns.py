"""Write docs/columns.md from the descriptions that the tables themselves carry. A test checks that it is current."""

from pathlib import Path

from ocsearch.exports import MEMBER_DESCRIPTIONS
from ocsearch.results.cluster import Cluster, Rejection, descriptions

PAGE = Path(__file__).parents[1] / "docs/columns.md"


def page():
    clusters = descriptions(Cluster)
    tables = {
        "`clusters.ecsv`": clusters,
        "`rejected.ecsv`": descriptions(Rejection),
        "`members.parquet`": MEMBER_DESCRIPTIONS,
    }
    lines = ["# Columns", "", "`python scripts/write_columns.py` writes this page."]
    for title, columns in tables.items():
        lines += ["", f"## {title}", "", "| column | unit | meaning |", "|---|---|---|"]
        lines += [f"| `{name}` | {unit} | {text.replace('|', '&#124;')} |" for name, (unit, text) in columns.items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
