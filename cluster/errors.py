"""The failures that are shown as one line, without a traceback."""


class ClusterError(Exception):
    """Something that the user can put right."""


class NoNamespaceError(ClusterError):
    """This machine does not let its user make a network namespace."""
