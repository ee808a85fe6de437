"""From files to blocks of records, and from result rows to files."""
