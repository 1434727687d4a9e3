"""The star store: stars on disk, read by position."""

from ocsearch.sources.store.reading import Store

__all__ = ["Store"]
