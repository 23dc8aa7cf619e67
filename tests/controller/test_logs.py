import json
import subprocess
import sys

from moorage.model.times import parse_time

SCRIPT = """
import logging, pathlib
from moorage.controller.logs import log_as_json
log_as_json("info")
log = logging.getLogger("moorage.part")
log.debug("hidden")
try:
    1 / 0
except ZeroDivisionError:
    log.exception("failed", extra={"key": "two\\nlines", "status": None, "path": pathlib.PurePosixPath("a")})
"""


def test_each_record_is_one_line_of_json_with_the_documented_fields():
    [line] = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True).stderr.splitlines()

    record = json.loads(line)
    assert parse_time(record.pop("time")) and "ZeroDivisionError" in record.pop("trace")
    assert record == {"level": "error", "message": "failed", "key": "two\nlines", "path": "a"}
