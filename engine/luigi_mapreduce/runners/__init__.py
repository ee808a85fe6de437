"""Where a job's tasks run, behind one interface."""
