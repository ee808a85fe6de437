"""Calling the user's Hadoop commands, and the files on the cluster."""
