"""Result rows, and writing them as files."""
