import numpy as np
import pytest
from astropy.table import MaskedColumn, Table

from ocsearch import search_field, simulate
from ocsearch.candidates import Field
from ocsearch.gaia.release import DR2, DR3, DR4
from ocsearch.gaia.zero_point import Correction, ZeroPoint
from ocsearch.measure.astrometry import comoving, measure_astrometry
from ocsearch.membership.sanders.model import Kinematics
from ocsearch.sources.tables.reader import Reader
from ocsearch.stars import KINEMATIC_ERRORS


@pytest.fixture(scope="module")
def stars():
    rng = np.random.default_rng(0)
    cluster = simulate.ClusterModel(116, -28, 2000, -3.1, 2.2, n=200).stars(rng)
    return simulate.combine(simulate.field_stars(116, -28, 0.3, rng, n=1500), cluster)


@pytest.fixture(scope="module")
def dr4(stars):
    """A made-up table in the columns of ESA's draft data model."""
    row = np.arange(len(stars))
    return stars.assign(
        astrometric_params=95,
        tentative_parallax_bias=np.where(row % 50 == 1, np.nan, -0.04),
        unreliable_astrometry=row % 100 == 0,
        unreliable_g_photometry=row % 100 == 2,
    )


@pytest.mark.parametrize("marks", [(False, True), ("false", "true"), ("F", "T"), (0, 1), (None, "True")])
def test_dr4_is_known_by_its_columns_and_loses_what_it_marks_unreliable(dr4, marks, tmp_path):
    flags = ["unreliable_astrometry", "unreliable_g_photometry"]
    dr4.assign(**{name: [marks[bad] for bad in dr4[name]] for name in flags}).to_csv(tmp_path / "a.csv", index=False)
    read, provenance = Reader().read(tmp_path / "a.csv")
    assert (provenance.release, dict(provenance.notes)) == ("DR4", {})
    assert read.source_id.tolist() == dr4.source_id[~dr4[flags].any(axis=1)].tolist()
    assert provenance.left_out == {"unreliable astrometry": 17, "unreliable G magnitude": 17}


@pytest.mark.parametrize("kind", ["fits", "votable", "ascii.ecsv", "parquet"])
def test_dr4s_marks_are_read_from_the_archives_formats(dr4, kind, tmp_path):
    table = Table.from_pandas(dr4)
    table["unreliable_astrometry"] = MaskedColumn(table["unreliable_astrometry"], mask=dr4.index == 5, fill_value=False)
    table.write(tmp_path / "stars", format=kind)
    assert Reader().read(tmp_path / "stars")[1].left_out == {"unreliable astrometry": 17, "unreliable G magnitude": 17}


def test_dr4_gets_its_own_bias_under_any_name_and_never_dr3s(dr4):
    reader = Reader(columns={"tentative_parallax_bias": "bias"})
    done = ZeroPoint()(*reader.read(dr4.rename(columns={"tentative_parallax_bias": "bias"})))
    known = done.tentative_parallax_bias.notna()
    assert (done.parallax_corrected - done.parallax).to_numpy() == pytest.approx(0.04 * known, abs=1e-5)
    assert done.zero_point_method.tolist() == np.where(known, Correction.STAR_BY_STAR, Correction.NONE_KNOWN).tolist()


def test_dr4_without_its_bias_is_told_to_fetch_it(stars):
    assert "tentative_parallax_bias" in Reader().read(stars.assign(ref_epoch=2017.5))[1].notes["zero_point_not_applied"]


@pytest.mark.parametrize("release", [DR2, DR3, DR4])
def test_a_table_that_names_no_release_is_known_by_its_errors(stars, release):
    table = stars.assign(**release.typical_errors(stars.phot_g_mean_mag.to_numpy()))
    assert Reader().read(table)[1].release == release.name


def test_dr2_has_its_own_angular_covariance_in_the_membership_and_the_profile(stars):
    field = Field.around(stars, 116, -28)
    old, new = (Kinematics.of(Field(stars, field.plane, field.x, field.y, release)) for release in (DR2, DR3))
    assert (old.variances - new.variances)[0] == pytest.approx([3850e-6, 3850e-6, 1150e-6])
    tight = stars.assign(pmra=1.0, pmdec=1.0, parallax=0.5, **dict.fromkeys(KINEMATIC_ERRORS, 0.01))
    cluster, stray = measure_astrometry(tight), tight.assign(pmra=1.15)
    assert comoving(stray, cluster, DR2).all() and not comoving(stray, cluster, DR3).any()


def test_the_release_reaches_a_clusters_row(stars, dr4):
    old, new = (search_field(table).clusters[0] for table in (stars.assign(ref_epoch=2015.5), dr4))
    assert old["pmra_error"] == pytest.approx(4400e-6**0.5, rel=0.05)
    assert new["parallax_corrected"] - new["parallax"] == pytest.approx(0.04, abs=0.003)
