"""kopf at its lightest: an event handler, which stores nothing and writes nothing."""

from typing import Any

import kopf
from tally import count


@kopf.on.login()
def login(**context: Any) -> kopf.ConnectionInfo | None:
    return kopf.login_with_kubeconfig(**context)


@kopf.on.event("", "v1", "pods")
async def handle(**_: object) -> None:
    count()


kopf.run(clusterwide=True, standalone=True)
