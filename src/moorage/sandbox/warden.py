"""Cleans up after a sandbox, however its owner ends. It runs as a script, with only the standard library.

It makes a temporary folder and a process group and prints both. The owner holds the other end of its standard input,
which the kernel closes even after SIGKILL. Then it kills the group and removes the folder.
"""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
import time


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    # A child leads the group, so that the group's id is never free for reuse and this process survives its end.
    group = os.fork()
    if group == 0:
        os.close(sys.stdout.fileno())
        sys.stdin.read()
        os._exit(0)
    os.setpgid(group, group)
    folder = tempfile.mkdtemp(prefix="moorage-")
    with contextlib.suppress(OSError):
        os.write(sys.stdout.fileno(), b"%d %s\n" % (group, os.fsencode(folder)))
        sys.stdin.read()
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    os.waitpid(group, 0)
    # A dying process can still finish a write.
    for _ in range(50):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):  # noqa: PTH110 - pathlib would double the time to start
            break
        time.sleep(0.1)


if __name__ == "__main__":
    main()
