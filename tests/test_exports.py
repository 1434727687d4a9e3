import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from astropy import units
from astropy.table import Table
from toy_results import ODD_NAMES, summary

from ocsearch import exports
from ocsearch.commands.cli import main
from ocsearch.core.errors import InputError
from ocsearch.results import outputs
from ocsearch.results.cluster import MEMBER_COLUMNS
from ocsearch.results.summary import no_members

FORMATS = [format for format in exports.SUFFIXES if format != "latex"]
#: A float would change each of these.
IDS = [2**63 - 1, 6917528997577384321, -(2**53) - 1]
WARNING = "SIMULATED SKY: none of it is real."


def read(path, format):
    if format == "csv":
        return Table.read(path, format="ascii.csv", comment="#", encoding="utf-8", fast_reader=False)
    return Table.read(path, format={"mrt": "ascii.mrt"}.get(format, format))


def numbers(column):
    return np.ma.filled(np.ma.masked_array(column.data).astype(float), np.nan)


@pytest.fixture
def folder(tmp_path):
    run = summary(2, n_rejected=0, warnings=[WARNING])
    members = pd.DataFrame({"cluster_id": "c1", "source_id": IDS, "is_member": [True, False, True]})
    members = members.assign(ra=359.99999912, ruwe=[np.nan, 1.25, np.nan]).reindex(columns=list(MEMBER_COLUMNS))
    outputs.write_members([members.astype(MEMBER_COLUMNS)], no_members(), [WARNING], tmp_path / outputs.MEMBERS)
    outputs.write_table(run.clusters, tmp_path / outputs.CLUSTERS)
    outputs.write_table(run.rejected, tmp_path / outputs.REJECTED)
    outputs.write_run({}, {"warnings": [WARNING]}, tmp_path / outputs.RUN)
    return tmp_path


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["export", *map(str, arguments)])
    return stop.value.code


@pytest.mark.parametrize("format", FORMATS)
def test_values_units_and_descriptions_come_back(tmp_path, format):
    table, path = summary(7, names=ODD_NAMES).clusters, tmp_path / "table"
    exports.export(table, path, format)
    back = read(path, format)
    assert back.colnames == table.colnames
    assert list(back["cluster_id"]) == list(table["cluster_id"])
    for column in table.itercols():
        if column.dtype.kind in "fi":
            np.testing.assert_allclose(numbers(back[column.name]), column.data, rtol=1e-4, atol=1e-6)
        if format == "csv":
            assert f"{column.description}" in path.read_text("utf-8")
            continue
        assert back[column.name].unit == (None if column.unit == "dex" else column.unit)
        wanted = column.description + " (dex)" * (column.unit == "dex")
        # Both VOTable and MRT wrap it, and MRT puts the column's range first.
        assert "".join(back[column.name].description.split()).endswith("".join(wanted.split()))
    np.testing.assert_allclose(back["ra"], table["ra"], rtol=0, atol=1e-8)


@pytest.mark.parametrize("format", ["fits", "votable", "mrt"])
def test_odd_names_can_be_recovered(tmp_path, format):
    exports.export(summary(6, names=ODD_NAMES).clusters["cluster_id", "known_name"], tmp_path / "table", format)
    names = [str(name) for name in read(tmp_path / "table", format)["known_name"]]
    if format == "votable":
        assert names == [*ODD_NAMES[:-1], r"two\nlines\x07"]
    else:
        assert tuple(name.encode("ascii").decode("unicode_escape") for name in names) == ODD_NAMES


def test_no_cell_of_a_csv_is_a_formula(tmp_path):
    names = ["=1+1", "+A1", "-A1", "@SUM(1)", " =1", "a;=1", "\t=1", "BD+20 1", "Pismiş 2"]
    exports.export(Table({"name": names, "dec": [-1.5] * len(names)}), tmp_path / "t.csv", "csv")
    lines = [line for line in (tmp_path / "t.csv").read_text("utf-8").splitlines() if not line.startswith("#")]
    written, decs = zip(*csv.reader(lines[1:]), strict=True)
    assert written == ("'=1+1", "'+A1", "'-A1", "'@SUM(1)", "' =1", "a;'=1", r"\t=1", "BD+20 1", "Pismiş 2")
    assert set(decs) == {"-1.5"}


@pytest.mark.parametrize("format", FORMATS)
def test_the_command_exports_every_table_with_exact_ids_and_the_warnings(folder, format):
    assert command(folder, "--format", format) == 0
    paths = {path.stem: path for path in (folder / "exports").iterdir()}
    assert set(paths) == {"clusters", "rejected", "members"}
    assert all(WARNING.encode() in path.read_bytes() for path in paths.values())
    assert len(read(paths["rejected"], format)) == 0
    members = read(paths["members"], format)
    assert members["source_id"].tolist() == IDS
    assert [str(value) in ("True", "1") for value in members["is_member"]] == [True, False, True]
    assert members["ra"][0] == 359.99999912
    np.testing.assert_array_equal(numbers(members["ruwe"]), [np.nan, 1.25, np.nan])
    assert format == "csv" or members["pmra"].unit == units.mas / units.yr


def test_every_member_column_is_described():
    assert set(exports.MEMBER_DESCRIPTIONS) == set(MEMBER_COLUMNS)


def test_nothing_is_overwritten_unasked(folder, capsys):
    mine = folder / "exports" / "members.csv"
    mine.parent.mkdir()
    mine.write_text("mine")
    assert command(folder, "--format", "csv") == 2
    assert "--overwrite" in capsys.readouterr().err
    with pytest.raises(InputError, match="exists"):
        exports.export(Table({"a": [1]}), mine, "csv")
    assert [path.read_text() for path in mine.parent.iterdir()] == ["mine"]
    assert command(folder, "--format", "csv", "--overwrite") == 0
    assert mine.read_text() != "mine"


def test_refusals_name_the_fix_and_write_nothing(folder, capsys, monkeypatch):
    monkeypatch.setitem(exports.MOST_MEMBERS, "mrt", 2)
    for arguments, fix in (
        ((folder, "--format", "mrt"), "--table clusters"),
        ((folder, "--table", "targets"), "holds no targets.ecsv"),
        ((folder, "--out", folder / outputs.RUN), "give --out a folder"),
        ((folder / "nowhere",), "finished run"),
    ):
        assert command(*arguments) == 2
        assert fix in capsys.readouterr().err
    assert not (folder / "exports").exists()
    assert command(folder, "--format", "mrt", "--table", "clusters") == 0


def test_the_command_imports_nothing_heavy_until_it_runs():
    code = "import sys, ocsearch.commands.export; sys.exit(bool({'numpy', 'astropy', 'pyarrow'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
