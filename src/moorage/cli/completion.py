"""Shell completion, with the names of contexts, namespaces and runs. A cluster that does not answer offers none."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from moorage.model.errors import MoorageError

VARIABLE = "_MOORAGE_COMPLETE"
PATIENCE = 3


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"
    POWERSHELL = "powershell"


def completion(shell: Annotated[Shell, typer.Argument(metavar="bash|zsh|fish|powershell")]) -> None:
    """Print a shell's completion script.

    For bash: source <(moorage completion bash)
    """
    from typer._completion_shared import get_completion_script

    typer.echo(get_completion_script(prog_name="moorage", complete_var=VARIABLE, shell=shell.value))


def contexts(ctx: typer.Context, incomplete: str) -> list[str]:
    from moorage.kube.config import context_names

    return [name for name in context_names(_kubeconfig(ctx)) if name.startswith(incomplete)]


def namespaces(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names(ctx, incomplete, "v1", "namespaces")


def runs(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names(ctx, incomplete, "tekton.dev/v1", "pipelineruns")


def _kubeconfig(ctx: typer.Context) -> Path | None:
    return Path(given) if (given := ctx.params.get("kubeconfig")) else None


def _names(ctx: typer.Context, incomplete: str, api_version: str, plural: str) -> list[str]:
    import asyncio

    from moorage.kube.client import Client
    from moorage.kube.config import Connection
    from moorage.kube.paths import path

    async def fetch() -> list[str]:
        connection = Connection.load(_kubeconfig(ctx), ctx.params.get("context"))
        namespace = "" if plural == "namespaces" else ctx.params.get("namespace") or connection.namespace
        async with asyncio.timeout(PATIENCE), Client(connection) as client:
            return [obj["metadata"]["name"] for obj in await client.items(path(api_version, plural, namespace))]

    try:
        return [name for name in asyncio.run(fetch()) if name.startswith(incomplete)]
    except (MoorageError, TimeoutError):
        return []
