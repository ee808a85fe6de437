"""Planning, submitting and following one Hadoop job."""
