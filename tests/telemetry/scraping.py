"""A scraper's side of the metrics endpoint."""

import aiohttp
from prometheus_client.parser import text_string_to_metric_families


async def token_of(cluster, account, *, may_scrape):
    """The token of a new ServiceAccount."""
    await cluster.apply(
        {
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"namespace": "default", "name": account},
        }
    )
    if may_scrape:
        rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": account}}
        rule = {"nonResourceURLs": ["/metrics"], "verbs": ["get"]}
        await cluster.apply(rbac | {"kind": "ClusterRole", "rules": [rule]})
        await cluster.apply(
            rbac
            | {
                "kind": "ClusterRoleBinding",
                "roleRef": {"kind": "ClusterRole", "name": account},
                "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}],
            }
        )
    return (await cluster.kubectl("create", "token", account)).strip()


async def scrape(port, token=None, *, path="/metrics", method="GET", tls=False):
    """The status and the text."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    url = f"https://127.0.0.1:{port}{path}"
    async with (
        aiohttp.ClientSession() as session,
        session.request(method, url, headers=headers, ssl=tls) as response,
    ):
        return response.status, await response.text()


def series(text, name):
    """The values of one metric, by their labels' values in order of the labels' names."""
    return {
        tuple(value for _, value in sorted(sample.labels.items())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name
    }
