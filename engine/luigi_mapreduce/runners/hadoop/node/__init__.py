"""What runs on a Hadoop node."""
