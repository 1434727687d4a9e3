"""Membership methods: each says which stars of a field belong to a candidate."""
