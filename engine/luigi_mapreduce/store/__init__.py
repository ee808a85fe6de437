"""What is kept on disk, and how a run knows that it is still right."""
