"""The kopf operator that the takeover tests replace. `ported-operator` is its port.

Each call prints one JSON line. Calls for Widgets with the label `stuck` fail while STUCK is set.
"""

import json
import os
from importlib.metadata import version
from typing import Any

import kopf

WIDGETS = ("lab.example.com", "v1", "widgets")
# Past 63 characters with its field, so that both of its annotation keys carry a hash.
LONG_ID = "a_handler_with_a_name_that_is_much_too_long_for_an_annotation"


@kopf.on.startup()
async def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.scanning.disabled = True
    settings.posting.enabled = False
    if version("kopf") == "1.36.1":
        # It does not wait to see its own writes, so it acts on any that it sees half done.
        settings.batching.batch_window = 1.0
    persistence = settings.persistence
    match os.environ.get("STORAGE"):
        case "prefix":
            # kopf does not mark a prefix that starts with "kopf.", and this one is long enough
            # for the diff-base to be stored twice.
            prefix = "kopf.a-rather-long-operator-name.example.com"
            persistence.finalizer = "example.com/widgets"
            persistence.progress_storage = kopf.AnnotationsProgressStorage(prefix=prefix)
            persistence.diffbase_storage = kopf.AnnotationsDiffBaseStorage(
                prefix=prefix, ignored_fields=["spec.ignored"]
            )
        case "status":
            persistence.progress_storage = kopf.StatusProgressStorage()
            persistence.diffbase_storage = kopf.StatusDiffBaseStorage()


@kopf.on.login()
async def login(**call: Any) -> kopf.ConnectionInfo | None:
    return kopf.login_with_kubeconfig(**call)


def announce(handler: str, call: dict[str, Any], **details: Any) -> None:
    line = {"handler": handler, "name": call["name"], "retry": call["retry"], **details}
    print(json.dumps(line), flush=True)


def fail_if_stuck(call: dict[str, Any]) -> None:
    if "STUCK" in os.environ and "stuck" in call["labels"]:
        raise kopf.TemporaryError("stuck", delay=3)


@kopf.on.create(*WIDGETS)
async def created(**call: Any) -> None:
    announce("created", call)
    call["patch"].status["size"] = call["spec"]["size"]


@kopf.on.update(*WIDGETS)
async def updated(**call: Any) -> None:
    announce("updated", call, old=call["old"]["spec"], new=call["new"]["spec"])
    call["patch"].status["size"] = call["spec"]["size"]


@kopf.on.create(*WIDGETS, labels={"second": kopf.PRESENT})
@kopf.on.update(*WIDGETS, labels={"second": kopf.PRESENT})
async def second(**call: Any) -> None:
    announce("second", call)
    fail_if_stuck(call)


@kopf.on.create(*WIDGETS, labels={"steps": kopf.PRESENT})
async def stepped(**call: Any) -> None:
    @kopf.subhandler(id="one")
    async def one(**call: Any) -> str:
        announce("stepped/one", call)
        return "from one"

    @kopf.subhandler(id="two")
    async def two(**call: Any) -> None:
        announce("stepped/two", call)
        fail_if_stuck(call)


@kopf.on.field(*WIDGETS, id=LONG_ID, field="spec.colour")
async def painted(**call: Any) -> Any:
    announce("painted", call, old=call["old"], new=call["new"])
    return call["new"]


@kopf.on.field(*WIDGETS, field="status.phase")
async def phased(**call: Any) -> None:
    announce("phased", call, old=call["old"], new=call["new"])


@kopf.on.delete(*WIDGETS)
async def deleted(**call: Any) -> None:
    announce("deleted", call)


@kopf.on.delete(*WIDGETS)
async def released(**call: Any) -> None:
    announce("released", call)
    fail_if_stuck(call)


@kopf.on.resume(*WIDGETS)
async def resumed(**call: Any) -> None:
    announce("resumed", call)
