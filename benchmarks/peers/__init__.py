"""The same jobs as the users of other tools write them, a script for each tool."""
