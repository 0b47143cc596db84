"""A kopf operator for the crash exploration to catch. It gives each Widget a bucket.

A bucket is a file in the folder BUCKETS. With BUG set, its name is random, and is known only once
the status holds it.
"""

import os
import uuid
from pathlib import Path
from typing import Any

import kopf

WIDGETS = ("lab.example.com", "v1", "widgets")
BUCKETS = Path(os.environ["BUCKETS"])


@kopf.on.login()
def login(**kwargs: Any) -> kopf.ConnectionInfo | None:
    return kopf.login_with_kubeconfig(**kwargs)


@kopf.on.startup()
async def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.scanning.disabled = True
    settings.posting.enabled = False


@kopf.on.create(*WIDGETS)
async def bucket(uid: str | None, **_: Any) -> str:
    name = str(uuid.uuid4() if "BUG" in os.environ else uid)
    (BUCKETS / name).touch()
    return name


@kopf.on.delete(*WIDGETS)
async def remove(status: kopf.Status, **_: Any) -> None:
    (BUCKETS / status["bucket"]).unlink(missing_ok=True)
