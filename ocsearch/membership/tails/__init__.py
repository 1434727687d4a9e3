"""The stars that a cluster has lost: where the tide should have taken them, and whether they are there."""
