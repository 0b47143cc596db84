"""The kopf peer: `widget-operator --style handlers` as a kopf operator."""

import asyncio
import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Any

import kopf

WIDGETS = ("lab.example.com", "v1", "widgets")


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False
    # Its rights end at one namespace.
    settings.scanning.disabled = True
    settings.queueing.worker_limit = 32
    # An idle worker keeps its place, so the default would allow only 32 objects in 5 s.
    settings.queueing.idle_timeout = 0.01


@kopf.on.login()
def login(settings: kopf.OperatorSettings, **_: Any) -> kopf.ConnectionInfo | None:
    """Reads a token file at each login, as kopf does in a pod. It ignores `tokenFile`."""
    info = kopf.login_with_kubeconfig(settings=settings)
    if info is not None and (path := os.environ.get("TOKEN_FILE")):
        return dataclasses.replace(info, token=Path(path).read_text().strip())
    return info


@kopf.on.create(*WIDGETS)
async def created(body: kopf.Body, patch: kopf.Patch, **_: Any) -> None:
    await copy_size("create", body, patch)


@kopf.on.update(*WIDGETS)
async def updated(body: kopf.Body, patch: kopf.Patch, **_: Any) -> None:
    await copy_size("update", body, patch)


@kopf.on.delete(*WIDGETS)
async def deleted(body: kopf.Body, **_: Any) -> None:
    announce("delete", body)


@kopf.on.resume(*WIDGETS)
async def resumed(body: kopf.Body, **_: Any) -> None:
    announce("resume", body)


async def copy_size(handler: str, body: kopf.Body, patch: kopf.Patch) -> None:
    announce(handler, body)
    if body.spec.get("behave") == "slow":
        await asyncio.sleep(2)
    patch.status["size"] = body.spec["size"]


def announce(handler: str, body: kopf.Body) -> None:
    line = {
        "handler": handler,
        "kind": "Widget",
        "namespace": body.metadata.namespace,
        "name": body.metadata.name,
        "size": body.spec["size"],
    }
    sys.stdout.write(json.dumps(line, separators=(",", ":")) + "\n")
    sys.stdout.flush()
