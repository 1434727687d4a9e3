"""Time whole commands beside one fast_hdbscan fit and beside an earlier release, and check what --dry-run foretells.

    python scripts/benchmark_commands.py [--shared ../shared] [--earlier CHECKOUT] [patch] [sky] [m67] [targets]

Needs the extra `benchmark`. Times are CPU seconds on one thread, with warm kernels, no figures and no lists.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numba
import numpy as np
import pandas as pd
from sklearn.preprocessing import robust_scale

from ocsearch.sky.frames import ICRS_TO_GALACTIC, Plane, east_north, mean_position, unit_vectors
from ocsearch.stars import KINEMATICS, KM_S_PER_AU_YR

HERE = Path(__file__).resolve().parents[1]


def command(checkout, *arguments):
    """The CPU seconds and the output of one command."""
    with tempfile.TemporaryDirectory() as scratch:
        env = os.environ | {"PYTHONPATH": str(checkout), "OCSEARCH_CACHE": scratch}
        line = [sys.executable, "-m", "ocsearch", *arguments, "--no-figures", "--jobs", "1", "--out", f"{scratch}/out"]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run(line, env=env, cwd=scratch, check=True, capture_output=True, text=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, done.stdout


def peer(file, is_sky):
    """One fit as the scoreboard describes it: on robustly scaled axes or, for the sky, on parsecs and 6 x km/s."""
    import fast_hdbscan

    stars = pd.read_parquet(file)
    ra, dec, distance_kpc = stars["ra"].to_numpy(), stars["dec"].to_numpy(), 1 / stars[["parallax"]].to_numpy()
    if is_sky:
        (east, north), pole = east_north(ra, dec), ICRS_TO_GALACTIC[2]
        turned = (stars["pmra"] + 1j * stars["pmdec"]) * np.exp(1j * np.arctan2(east @ pole, north @ pole))
        velocity = KM_S_PER_AU_YR * np.column_stack([np.real(turned), np.imag(turned)])
        points = distance_kpc * np.column_stack([1000 * unit_vectors(ra, dec), 6 * velocity])
    else:
        place = Plane(*mean_position(ra, dec)).project(ra, dec)
        points = robust_scale(np.column_stack([*place, stars[list(KINEMATICS)]]))
    model = fast_hdbscan.HDBSCAN(min_cluster_size=10 if is_sky else 20, min_samples=10, cluster_selection_method="leaf")
    model.fit(points[:5000])
    start = time.process_time()
    model.fit(points)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["patch", "sky", "m67", "targets"])
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--earlier", type=Path, help="a checkout of another release")
    options = parser.parse_args()
    data = options.shared.resolve() / "scoreboard/data"
    numba.set_num_threads(1)
    with tempfile.NamedTemporaryFile(suffix=".csv") as targets:
        pd.read_parquet(data / "patch.parquet")[["ra", "dec"]].sample(100, random_state=0).to_csv(targets, index=False)
        targets.flush()
        work = {
            "patch": ("survey", data / "patch.parquet"),
            "sky": ("survey", data / "sky.parquet"),
            "m67": ("field", data / "real/m67.parquet"),
            "targets": ("field", data / "patch.parquet", "--targets", targets.name),
        }
        for checkout in filter(None, (HERE, options.earlier)):
            command(checkout, *work["m67"])
        for name in options.parts:
            ours = command(HERE, *work[name])[0]
            print(f"{name}: {ours:.1f} s", flush=True)
            if options.earlier and name != "targets":  # Release 0.1.0 searches the file once for each target.
                print(f"  {ours / command(options.earlier, *work[name])[0]:.2f} of the earlier release's", flush=True)
            if work[name][0] == "survey":
                print(f"  {ours / peer(work[name][1], name == 'sky'):.1f} fast_hdbscan fits")
                told = dict(line.split(": ") for line in command(HERE, *work[name], "--dry-run")[1].splitlines())
                seconds = 3600 * float(told["core-hours"].split()[1].rstrip(","))
                print(f"  --dry-run: {told['regions']} regions, {told['clusters']} clusters, {seconds:.0f} s")


if __name__ == "__main__":
    main()
