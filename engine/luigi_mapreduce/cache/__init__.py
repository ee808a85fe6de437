"""Work files, the fingerprints that name them, and the record of what a task read."""
