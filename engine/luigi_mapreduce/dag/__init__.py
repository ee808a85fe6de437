"""The stages as Luigi tasks."""
