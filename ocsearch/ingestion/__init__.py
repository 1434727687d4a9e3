"""Filling the star store."""

from ocsearch.ingestion.run import STORED_BYTES, Estimate, Ingested, estimate, ingest

__all__ = ["STORED_BYTES", "Estimate", "Ingested", "estimate", "ingest"]
