"""From files as people save them to blocks of records."""
