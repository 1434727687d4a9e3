"""`ocsearch field`: files, targets and lists of members, each searched or measured in memory."""
