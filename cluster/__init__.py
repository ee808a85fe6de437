"""A real Hadoop on one machine: `python3 -m cluster start|stop|status`."""
