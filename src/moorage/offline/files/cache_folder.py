"""Where Moorage keeps what it downloads."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("MOORAGE_CACHE") or user_cache_path("moorage")).absolute()
