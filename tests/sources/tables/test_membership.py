"""Probabilities and verdicts in lists of members."""

import numpy as np
import pytest
from toy_tables import csv, members, saved

from ocsearch.core.errors import InputError
from ocsearch.sources.tables.reader import Reader

STARS = members(20).sort_values("source_id")
CHANCES = np.linspace(0.05, 1, 20)


@pytest.mark.parametrize("name", ["memprob", "P", "Pmb", "Memb", "P_memb (%)", "membership", "prob_combined", "p_cl"])
def test_probabilities_are_found_under_any_likely_name(name, tmp_path):
    others = dict.fromkeys(("mass", "e_prob", "binary_probability", "PQSO", "Av"), CHANCES[::-1])
    table = STARS.assign(**others, **{name: CHANCES * (100 if "%" in name else 1)})
    np.testing.assert_allclose(Reader().read_members(saved(tmp_path, csv(table)))[0].probability, CHANCES)


@pytest.mark.parametrize("cells", [["Y", "N"], [True, False], [1, 0], ["member", ""]])
def test_verdicts_are_found_too(cells):
    listed, provenance = Reader().read_members(STARS.assign(member_flag=cells * 10))
    assert (listed.source_id.tolist(), provenance.left_out) == (STARS.source_id[::2].tolist(), {"not a member": 10})


@pytest.mark.parametrize("columns", [{"w": CHANCES}, {"p_mu": CHANCES, "p_kin": 1.0}, {"Mem": ["SM", "BN"] * 10}])
def test_a_column_that_may_be_the_membership_is_for_the_user_to_say(columns):
    with pytest.raises(InputError, match=f"--column probability={next(iter(columns))}"):
        Reader().read_members(STARS.assign(**columns))
    assert "probability" not in Reader(columns={"probability": ""}).read_members(STARS.assign(**columns))[0]


@pytest.mark.parametrize("blank", [np.nan, -1, -99.9])
def test_a_blank_probability_makes_no_member(blank):
    listed, provenance = Reader().read_members(STARS.assign(prob=[blank, 0.9] * 10))
    assert (len(listed), provenance.left_out) == (10, {"no probability": 10})


@pytest.mark.parametrize("cells", [CHANCES * 100, [f"{chance:.0%}" for chance in CHANCES]])
def test_percentages(cells):
    np.testing.assert_allclose(Reader().read_members(STARS.assign(prob=cells))[0].probability, CHANCES)


def test_one_large_value_does_not_make_percentages(tmp_path):
    text = csv(STARS.assign(prob=CHANCES))
    for count in ("", "20"):
        listed, _ = Reader().read_members(saved(tmp_path, text + count + "," * STARS.shape[1] + "10.5\n"), True)
        np.testing.assert_allclose(listed.probability, CHANCES)
    with pytest.raises(InputError, match="85 in row 20"):
        Reader().read_members(STARS.assign(prob=[*CHANCES[1:], 85]))


def test_a_small_list_given_as_a_field_is_pointed_to_members():
    for table in (STARS, members(50), STARS[:4].assign(prob=0.9)):
        with pytest.raises(InputError, match=r"too few stars.*so give it as --members$"):
            Reader().read(table)
