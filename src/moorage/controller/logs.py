"""One JSON object a line, on standard error."""

import logging
from typing import Any

from pythonjsonlogger.json import JsonFormatter

from moorage.model.times import format_time


class _Formatter(JsonFormatter):
    def process_log_record(self, log_data: dict[str, Any]) -> dict[str, Any]:
        head = {"time": format_time(log_data.pop("created"), micro=True), "level": log_data.pop("levelname").lower()}
        return head | {key: value for key, value in log_data.items() if value is not None}


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(["created", "levelname", "message"], rename_fields={"exc_info": "trace"}))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("moorage").setLevel(level.upper())
