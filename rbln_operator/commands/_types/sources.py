"""Finding the schemas of the kinds that were asked for."""

import asyncio
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson
import yaml

from ...kube import ApiError, Client, Forbidden, Manifest, Unauthorized
from .._command_line import CommandError
from .._documents import MOST_BYTES, documents_in
from .model import Offer, Wish

Chosen = list[tuple[Offer, Wish]]


def from_files(names: Sequence[str], wishes: Sequence[Wish]) -> Chosen:
    offers = [offer for name in names for offer in _in_file(name)]
    if not wishes:
        return [(each, Wish("", each.kind, ())) for each in offers if each.is_preferred]
    return [(_pick(offers, wish, ", ".join(names)), wish) for wish in wishes]


def _in_file(name: str) -> list[Offer]:
    try:
        with Path("/dev/stdin" if name == "-" else name).open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise CommandError(f"{name} is over {MOST_BYTES >> 20} MiB; split it")
        offers = [offer for _, document in documents_in(data) for offer in _offered(document, name)]
    except OSError as error:
        raise CommandError(f"cannot read {name}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise CommandError(f"{name} is not YAML or JSON: {' '.join(str(error).split())}") from None
    if not offers:
        raise CommandError(f"{name} has no CustomResourceDefinition")
    return offers


def _offered(document: Any, file: str) -> Iterator[Offer]:
    match document:
        case {"items": list(items)}:
            for item in items:
                yield from _offered(item, file)
        case {
            "kind": "CustomResourceDefinition",
            "spec": {
                "group": str(group),
                "names": {"kind": str(kind), "plural": str(plural)},
                "scope": "Namespaced" | "Cluster" as scope,
                "versions": [_, *_] as versions,
            },
        }:
            for version in versions:
                match version:
                    case {"name": str(name), "schema": {"openAPIV3Schema": dict(schema)}}:
                        preferred = version.get("storage") is True or len(versions) == 1
                        api_version, namespaced = f"{group}/{name}", scope == "Namespaced"
                        yield Offer(api_version, kind, plural, namespaced, preferred, schema)
                    case _:
                        raise CommandError(f"{file}: a version of {kind} lacks its name or schema")
        case {"kind": "CustomResourceDefinition"}:
            raise CommandError(
                f"{file}: a CRD needs spec.group, names.kind, names.plural, versions, and a scope "
                "of Namespaced or Cluster"
            )


async def from_cluster(client: Client, wishes: Sequence[Wish]) -> Chosen:
    async def get(path: str) -> Any:
        return orjson.loads(await client.request("GET", path))

    async def served(api_version: str, is_preferred: bool) -> list[Offer]:
        try:
            resources = (await get(_path(api_version)))["resources"]
        except (Forbidden, Unauthorized):
            raise
        except ApiError:
            return []  # an aggregated API that is down
        return [
            Offer(api_version, each["kind"], each["name"], each["namespaced"], is_preferred, {})
            for each in resources
            if "/" not in each["name"]
        ]

    versions = {"v1": True} | {
        version["groupVersion"]: version == group["preferredVersion"]
        for group in (await get("/apis"))["groups"]
        for version in group["versions"]
    }
    lists = await asyncio.gather(*(served(*each) for each in versions.items()))
    offers = [offer for each in lists for offer in each]
    picked = [(_pick(offers, wish, "the cluster"), wish) for wish in wishes]
    schemas = {
        api_version: (await get(f"/openapi/v3{_path(api_version)}"))["components"]["schemas"]
        for api_version in {offer.api_version for offer, _ in picked}
    }
    return [(_with_schema(offer, schemas[offer.api_version]), wish) for offer, wish in picked]


def _path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _with_schema(offer: Offer, schemas: Manifest) -> Offer:
    group, _, version = offer.api_version.rpartition("/")
    wanted = {"group": group, "version": version, "kind": offer.kind}
    for schema in schemas.values():
        if wanted in schema.get("x-kubernetes-group-version-kind", ()):
            return offer._replace(schema=schema, shared=schemas)
    raise CommandError(f"the cluster's OpenAPI lacks {offer.kind}; if its CRD is new, try again")


def _pick(offers: Sequence[Offer], wish: Wish, where: str) -> Offer:
    named = [each for each in offers if wish.kind.lower() in (each.kind.lower(), each.plural)]
    fitting = {
        (each.api_version, each.kind): each
        for each in named
        if (each.api_version == wish.api_version.lower() if wish.api_version else each.is_preferred)
    }
    if len(fitting) == 1:
        return next(iter(fitting.values()))
    if not named:
        raise CommandError(f"there is no kind {wish.kind} in {where}")
    choices = " or ".join(f"{each.api_version}/{each.kind}" for each in named)
    raise CommandError(f"say which {wish.kind} of {where} you mean: {choices}")
