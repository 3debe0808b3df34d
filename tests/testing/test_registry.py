import base64
import hashlib
import re

import aiohttp
import pytest

from rbln_operator.testing import ClusterError, Registry

USERS = {"robot": "pass:wörd"}


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


async def ask(http, url, authorization=None, method="GET", **query):
    headers = {"Authorization": authorization} if authorization else {}
    response = await http.request(method, url, headers=headers, params=query)
    response.body = await response.read()
    return response


def basic(password):
    return "Basic " + base64.b64encode(f"robot:{password}".encode()).decode()


async def test_an_image_exists_by_tag_and_digest_from_push_until_removal(http):
    async with Registry() as registry:
        manifests = f"http://{registry.host}/v2/team/driver/manifests"
        assert (await ask(http, f"http://{registry.host}/v2/")).status == 200
        assert (await ask(http, f"{manifests}/3.1.0")).status == 404

        image = registry.push("team/driver:3.1.0")

        assert image == f"{registry.host}/team/driver:3.1.0"
        head = await ask(http, f"{manifests}/3.1.0", method="HEAD")
        digest = head.headers["Docker-Content-Digest"]
        manifest = (await ask(http, f"{manifests}/{digest}")).body
        assert digest == f"sha256:{hashlib.sha256(manifest).hexdigest()}"
        assert registry.has(image)
        assert registry.has(f"team/driver@{digest}")
        assert not registry.has("team/driver:3.0.0")

        registry.remove(image)

        assert not registry.has(f"team/driver@{digest}")
        missing = await ask(http, f"{manifests}/3.1.0")
        assert (await missing.json())["errors"][0]["code"] == "MANIFEST_UNKNOWN"
        assert [r.method for r in registry.requests] == ["GET", "GET", "HEAD", "GET", "GET"]


@pytest.mark.parametrize("reference", ["registry.example/driver:1", "localhost:1/driver", "A b"])
async def test_an_image_of_another_registry_is_never_here(reference):
    async with Registry() as registry:
        registry.push("driver:1")

        assert not registry.has(reference)
        with pytest.raises(ClusterError, match="repository:tag"):
            registry.push(reference)


async def test_basic_authentication_admits_only_the_right_password(http):
    async with Registry(auth="basic", users=USERS) as registry:
        registry.push("driver:1")
        url = f"http://{registry.host}/v2/driver/manifests/1"

        assert (await ask(http, url)).headers["WWW-Authenticate"].startswith("Basic ")
        assert (await ask(http, url, basic("wrong"))).status == 401
        assert (await ask(http, url, basic(USERS["robot"]))).status == 200


@pytest.mark.parametrize("users", [USERS, None])
async def test_a_bearer_token_opens_only_the_repository_it_was_asked_for(http, users):
    async with Registry(auth="bearer", users=users) as registry:
        registry.push("driver:1")
        registry.push("other:1")
        url = f"http://{registry.host}/v2/driver/manifests/1"
        challenge = (await ask(http, url)).headers["WWW-Authenticate"]
        query = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = query.pop("realm")

        assert (await ask(http, realm, **query)).status == (401 if users else 200)
        grant = await ask(http, realm, basic(USERS["robot"]), **query)
        bearer = f"Bearer {(await grant.json())['token']}"

        assert (await ask(http, url, bearer)).status == 200
        assert (await ask(http, url.replace("driver", "other"), bearer)).status == 401
        assert (await ask(http, url, "Bearer made-up")).status == 401


def test_users_without_a_scheme_are_refused():
    with pytest.raises(ClusterError, match="auth="):
        Registry(users=USERS)
