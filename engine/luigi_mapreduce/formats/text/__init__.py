"""Text files: unpacking, decoding, and cutting at record ends."""
