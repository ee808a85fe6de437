"""The five stages, a module each."""
