"""Result rows as files."""
