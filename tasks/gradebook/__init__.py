"""From score sheets that people made to clean rows."""
