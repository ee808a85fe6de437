"""Record jobs, written as plain Python generators."""
