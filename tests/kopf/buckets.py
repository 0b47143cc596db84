"""A kopf operator for the crash exploration to catch. It gives each Widget a bucket.

A bucket is a file in the folder BUCKETS. With BUG set, its name is random, and is known only once
an annotation holds it.
"""

import os
import uuid
from pathlib import Path
from typing import Any

import kopf

WIDGETS = ("lab.example.com", "v1", "widgets")
BUCKET = "lab.example.com/bucket"
BUCKETS = Path(os.environ["BUCKETS"])


@kopf.on.login()
def login(**kwargs: Any) -> kopf.ConnectionInfo | None:
    return kopf.login_with_kubeconfig(**kwargs)


@kopf.on.startup()
async def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.scanning.disabled = True
    settings.posting.enabled = False


@kopf.on.create(*WIDGETS)
async def provide(uid: str | None, patch: kopf.Patch, **_: Any) -> None:
    name = str(uuid.uuid4() if "BUG" in os.environ else uid)
    (BUCKETS / name).touch()
    # Not the status: kopf writes that after its record of the call, so a crash can lose it.
    patch.metadata.annotations[BUCKET] = name


@kopf.on.delete(*WIDGETS)
async def remove(annotations: kopf.Annotations, **_: Any) -> None:
    (BUCKETS / annotations[BUCKET]).unlink(missing_ok=True)
