"""One release, in a process of its own: `python -m moorage.controller.watchdog.once NAMESPACE KUBECONFIG CONTEXT`.

It prints its steps as JSON. The memory for a cluster's pods goes back to the system when it ends, and the watchdog can
stop it at any moment.
"""

import asyncio
import sys
from pathlib import Path

import msgspec

from moorage.controller.release import release
from moorage.kube.client import Client
from moorage.kube.config import Connection
from moorage.model.errors import MoorageError

REQUEST_SECONDS = 20


async def main(namespace: str, kubeconfig: str, context: str) -> None:
    connection = Connection.load(Path(kubeconfig) if kubeconfig else None, context or None)
    async with Client(connection, REQUEST_SECONDS) as client:
        done = await release(client, namespace)
    sys.stdout.buffer.write(msgspec.json.encode(done.steps))


if __name__ == "__main__":
    try:
        asyncio.run(main(*sys.argv[1:]))
    except MoorageError as error:
        sys.exit(str(error))
