"""Each suite has the `COLUMNS` of its table, a `NOTE` to go above it, and `rows(bench)`."""
