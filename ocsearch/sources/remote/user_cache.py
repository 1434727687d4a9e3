"""Where downloads are kept between runs."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str, version: int) -> Path:
    """The folder for one kind of download: under ``$OCSEARCH_CACHE``, or else in the user's own cache."""
    root = Path(os.environ.get("OCSEARCH_CACHE") or platformdirs.user_cache_dir("ocsearch")).expanduser()
    return root / name / f"v{version}"
