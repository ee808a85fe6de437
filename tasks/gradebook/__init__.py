"""From score sheets that people made to clean rows."""

# Nothing here has any state but what its source gives, so reruns go by a hash of these files.
FINGERPRINT = "source"
