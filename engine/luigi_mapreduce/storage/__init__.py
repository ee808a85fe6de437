"""Listing, opening and committing files: on a disk, or behind a URL."""
