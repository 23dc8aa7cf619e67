"""Kubernetes timestamps."""

from datetime import UTC, datetime
from functools import lru_cache


@lru_cache(maxsize=1024)
def parse_time(text: str | None) -> float:
    return datetime.fromisoformat(text).timestamp() if text else 0


def format_time(seconds: float, micro: bool = False) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ" if micro else "%Y-%m-%dT%H:%M:%SZ")
