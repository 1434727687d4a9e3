"""Fit the member lists of Dias and Monteiro, and compare the ages with Cantat-Gaudin 2020 and Bossini 2019."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ocsearch.core.measures import published
from ocsearch.photometry.isochrones import Isochrones
from ocsearch.photometry.likelihood_fit import LikelihoodFit
from ocsearch.photometry.parameters import Sightline, distance_pc
from ocsearch.sky.frames import mean_position, to_galactic
from ocsearch.stars import Stars

#: The parallaxes are already corrected, so only the angular covariance is left as a floor (mas).
PARALLAX_FLOOR = 700**0.5 / 1000
QUANTITIES = {"log_age": "log age", "distance_pc": "distance (pc)", "a_v": "$A_V$"}


def plain(names: pd.Series) -> pd.Series:
    return names.astype(str).str.lower().str.replace(r"[\W_]", "", regex=True)


def member_lists(shared: Path, every: int) -> Iterator[tuple[str, Stars, Sightline]]:
    stars = pd.read_parquet(shared / "data/members/dias_monteiro_edr3.parquet")
    stars = stars.drop_duplicates(["cluster", "source_id"])
    for name, members in list(stars.groupby(plain(stars.cluster)))[::every]:
        weights = members.prob / members.parallax_error**2
        lon, lat = to_galactic(*mean_position(members.ra, members.dec))
        parallax, error = np.average(members.parallax, weights=weights), np.hypot(weights.sum() ** -0.5, PARALLAX_FLOOR)
        yield name, members, Sightline(float(lon), float(lat), parallax, error, g_limit=19.0)


def references(shared: Path) -> dict[str, pd.DataFrame]:
    def read(file: str, names: list[str]) -> pd.DataFrame:
        table = pd.read_csv(shared / "data/catalogues" / file)
        table = table.set_index(plain(table.Cluster))[names].apply(pd.to_numeric, errors="coerce")
        return table.set_axis(list(QUANTITIES), axis=1).dropna()

    bossini = read("BOSSINI2019.csv", ["logA", "Dist", "AV"])
    return {
        "Cantat-Gaudin 2020": read("CANTAT2020.csv", ["AgeNN", "DistPc", "AVNN"]),
        "Bossini 2019": bossini.assign(distance_pc=distance_pc(bossini.distance_pc)),
    }


def compare(ours: pd.DataFrame, label: str, theirs: pd.DataFrame, row: np.ndarray) -> None:
    ours, theirs = ours.dropna(subset="log_age").align(theirs, join="inner", axis=0)
    gaps = (ours[list(QUANTITIES)] - theirs).assign(distance_pc=ours.distance_pc / theirs.distance_pc - 1)
    summary = {"median gap": gaps.abs().median(), "90th percentile": gaps.abs().quantile(0.9), "bias": gaps.median()}
    print(f"\n{label}: {len(gaps)} clusters\n{pd.DataFrame(summary).round(3)}")
    worst = gaps.log_age.abs().nlargest(20).index
    print(ours.loc[worst, ["log_age", "log_age_error", "flags"]].assign(theirs=theirs.log_age).round(2).to_string())
    for axes, (name, title) in zip(row, QUANTITIES.items(), strict=True):
        for chosen, colour, key in ((ours["flags"] == "", "C0", "no flag"), (ours["flags"] != "", "C1", "flagged")):
            axes.plot(theirs[name][chosen], ours[name][chosen], ".", ms=3, color=colour, label=key)
        limits = min(theirs[name].min(), ours[name].min()), max(theirs[name].max(), ours[name].max())
        axes.plot(limits, limits, color="k", lw=0.6)
        scale = "log" if name == "distance_pc" else "linear"
        axes.set(xlabel=f"{title}, {label}", ylabel=f"{title}, ocsearch", xscale=scale, yscale=scale)
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
    row[0].legend(loc="lower right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"))
    parser.add_argument("--every", type=int, default=1, help="fit only every n-th cluster")
    parser.add_argument("--plot", type=Path, default=Path("docs/images/ages.png"))
    options = parser.parse_args()
    fit, rows, start = LikelihoodFit(), {}, time.process_time()
    for name, members, sightline in member_lists(options.shared, options.every):
        result = fit(members, members.prob.to_numpy(), sightline, Isochrones.bundled())
        rows[name] = published(result) | {"flags": " ".join(result.flags)}
    ours = pd.DataFrame.from_dict(rows, orient="index")
    print(f"{len(ours)} clusters, {(time.process_time() - start) / len(ours):.2f} CPU s each")
    print(ours["flags"].str.split().explode().value_counts().to_string(header=False))
    figure = Figure(figsize=(12, 7.6), layout="constrained")
    for row, (label, theirs) in zip(figure.subplots(2, 3), references(options.shared).items(), strict=True):
        compare(ours, label, theirs, row)
    figure.savefig(options.plot, dpi=90)


if __name__ == "__main__":
    main()
