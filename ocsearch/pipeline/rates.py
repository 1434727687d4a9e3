"""CPU seconds of each kind of task on a 2.6 GHz core, which scripts/measure/benchmark_commands.py checks.

They decide whether a stage starts workers, and what ``--dry-run`` says. No result depends on them.
"""

#: For each star of a region's cost, and for each region, by the setting ``candidates``.
SEARCH_SECONDS = {"scan": 6e-6, "fof": 8e-6}
REGION_SECONDS = {"scan": 0.03, "fof": 0.02}
#: For each cluster, for its tails, for each figure, to start a command, and to ingest a star from Parquet.
CLUSTER_SECONDS, TAILS_SECONDS, FIGURE_SECONDS, START_SECONDS, INGEST_SECONDS = 0.18, 0.05, 0.6, 2.0, 1.5e-6
#: In a deep sky a cluster's tails take longer: this much for each star of that sky (from project_whole_sky.py there).
DEEP_TAILS_SECONDS = 2e-9
#: The missed clusters take this share of the search's time.
MISSED_SHARE = 0.3
