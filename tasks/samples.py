"""Where the built-in jobs find their sample input."""

from pathlib import Path

_HERE = Path(__file__).parent
# A wheel carries the samples in this package; a checkout has them at its top.
SAMPLES = _HERE / "data" if (_HERE / "data").is_dir() else _HERE.parent / "data"
