"""From an `Operator` to a manager, with its webhooks if it has any."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ..kube import Client, Connection, Key, crd_for
from ..kube._crd import crd_name, idle_limits
from ..kube._view import namespace_list
from ..runtime import Exporter, Manager, Operator
from ..telemetry._listening import Address
from ..webhooks import Versions
from ..webhooks._configuration import Wiring
from ..webhooks._issuer import Issuer
from ..webhooks._local import LocalWiring
from ..webhooks._migration import CRD
from ..webhooks._reviews import Surroundings
from ..webhooks._server import Server, from_folder, routes_of

WEBHOOK_PORT = 9443
# Kubernetes stops sending calls to a pod only a moment after it has told the pod to stop.
LINGER_SECONDS = 5.0


def wiring_of(operator: Operator, namespaces: Sequence[str] | None) -> Wiring:
    """Refuses what an operator must not have."""
    versions = [each for each in operator.crds if isinstance(each, Versions)]
    own = [each.hub if isinstance(each, Versions) else each for each in operator.crds]
    for kind in dict.fromkeys([*own, *(kind for each in versions for kind in each.kinds)]):
        [version] = crd_for(kind)["spec"]["versions"]
        for mistake in idle_limits(version["schema"]["openAPIV3Schema"], kind.__name__):
            raise TypeError(mistake)
    for name, count in Counter(map(crd_name, own)).items():
        if count > 1:
            raise ValueError(f"two of `crds` define {name}; join them in one `Versions`")
    routes_of([*operator.webhooks, *versions], Surroundings())
    return Wiring(
        name=operator.name,
        hooks=operator.webhooks,
        versions=versions,
        own_kinds=own,
        namespaces=namespace_list(namespaces),
    )


def issuer_of(wiring: Wiring, namespace: str) -> Issuer:
    callers = [(kind, wiring.cluster_wide_name(namespace)) for kind in wiring.entries(lambda _: {})]
    callers += [(CRD, crd_name(each.hub)) for each in wiring.versions]
    secret = Key(namespace, f"{wiring.name}-webhook-keys")
    return Issuer(secret, f"{wiring.name}.{namespace}.svc", callers)


def manager_of(
    operator: Operator,
    connection: Connection,
    *,
    webhook_address: str | None = f":{WEBHOOK_PORT}",
    webhook_certificates: Path | None = None,
    administrator: Connection | None = None,
    **options: Any,
) -> Manager:
    """`options` are the manager's. Without an address, no webhook is served. Outside a pod, they
    are registered by `administrator`.
    """
    wiring = wiring_of(operator, options.get("namespaces"))
    controllers = list(operator.controllers)
    if reads := [read for hook in wiring.hooks for read in hook._reads if webhook_address]:
        controllers.append(Exporter("webhooks", lambda _: (), reads=reads))
    defaults: dict[str, Any] = {"name": operator.name, "strict": True}
    manager = Manager(*controllers, connection=connection, **(defaults | options))
    manager._client._formerly = operator._formerly
    if webhook_address and wiring.needs_server:
        address = Address.parse(webhook_address)
        place = address, webhook_certificates, administrator or connection
        manager._servers.append(partial(_serving, manager, wiring, connection, *place))
    return manager


@asynccontextmanager
async def _serving(
    manager: Manager,
    wiring: Wiring,
    connection: Connection,
    address: Address,
    certificates: Path | None,
    administrator: Connection,
) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:

        def client(to: Connection, *, dry_run: bool = False) -> Client:
            """Unlike the manager's, it writes on a standby too."""
            made = Client(to, field_manager=wiring.name, strict=True, dry_run=dry_run)
            stack.push_async_callback(made.close)
            return made

        around = Surroundings(
            cache=manager.cache,
            synced=manager.synced,
            client=client(connection),
            dry_client=client(connection, dry_run=True),
        )
        routes = routes_of([*wiring.hooks, *wiring.versions], around)
        server = Server(routes, manager.metrics)
        if certificates:
            serving = server.serving(address, await from_folder(certificates))
            await stack.enter_async_context(serving)
        elif connection.in_cluster:
            keeping = issuer_of(wiring, connection.namespace).keeping(client(connection))
            serving = server.serving(address, await stack.enter_async_context(keeping))
            await stack.enter_async_context(serving)
        else:
            local = LocalWiring(client(administrator), wiring, routes)
            await stack.enter_async_context(local.serving(server))
        yield
        server.is_leaving = True
        await asyncio.sleep(LINGER_SECONDS if connection.in_cluster else 0)
