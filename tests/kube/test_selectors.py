"""Selectors, judged by the real API server."""

from random import Random

import pytest

from rbln_operator import Key, View
from rbln_operator.kinds import ConfigMap, Pod
from rbln_operator.kube import ApiError, Selector, SelectorError, Unstructured
from rbln_operator.kube._answers import parse
from tests.kube.objects import pod

LABELS = [
    {},
    {"a": ""},
    {"a": "x"},
    {"a": "y", "b": "x"},
    {"a": "5", "in": "in"},
    {"a": "007", "example.com/b": "x"},
    {"a": "9" * 20, "b": "notin"},
]
KEYS = ["a", "a", "a", "b", "in", "example.com/b"]
VALUES = ["x", "y", "", "5", "7", "in", "notin"]
ODD = [*"!=<>(),/ \t\n\f\xa0é-_", "in", " in ", "-1", "9" * 20, "x" * 64, "A.b/", ",,"]


def random_selector(random):
    def term():
        key, value = random.choice(KEYS), random.choice(VALUES)
        values = ",".join(random.choices(VALUES, k=random.randrange(4)))
        comparison = [key, random.choice(["=", "==", "!=", "<", ">"]), value]
        membership = [key, random.choice([" in", " notin"]), "(", values, ")"]
        return random.choice([[key], ["!", key], comparison, comparison, membership, membership])

    tokens = term() + ([",", *term()] if random.random() < 0.4 else [])
    if random.random() < 0.4:
        at = random.randrange(len(tokens) + 1)
        tokens[at : at + random.randrange(2)] = [random.choice(ODD)]
    return "".join(token + random.choice(["", "", " "]) for token in tokens)


async def test_a_label_selector_is_accepted_and_matched_as_the_server_does(cluster):
    path = f"/api/v1/namespaces/{await cluster.namespace('selectors')}/configmaps"
    for number, labels in enumerate(LABELS):
        await cluster.create(ConfigMap(Key("selectors", f"n{number}"), labels=labels))

    async def theirs(text):
        try:
            body = await cluster._transport.request("GET", path, query={"labelSelector": text})
        except ApiError:
            return None
        return [item["metadata"].get("labels", {}) for item in parse(body)["items"]]

    def ours(text):
        try:
            return list(filter(Selector.parse(text).matches, LABELS))
        except SelectorError:
            return None

    random = Random(2)
    texts = {
        "",
        " ",
        "a>5",
        "a in (x,,,)",
        "a<" + "9" * 20,
        *(random_selector(random) for _ in range(700)),
    }
    verdicts = {text: await theirs(text) for text in sorted(texts)}
    assert {t: (ours(t), v) for t, v in verdicts.items() if ours(t) != v} == {}
    assert 100 < sum(verdict is None for verdict in verdicts.values()) < len(texts) - 200


async def test_a_view_knows_what_the_server_would_list(cluster):
    created = [
        await cluster.create(pod("bound", nodeName="one", hostNetwork=True)),
        await cluster.create(pod("loose", labels={"a": "x"})),
    ]
    whole = Unstructured.of("v1", "Pod")
    for options in [
        {"namespace": "kube-public"},
        {"namespace": "default", "labels": "a"},
        {"fields": "spec.nodeName="},
        {"fields": "spec.nodeName!="},
        {"fields": "spec.nodeName==one,status.phase!=Failed"},
        {"fields": "spec.hostNetwork=false"},
        {"fields": "spec.hostNetwork=true"},
        {"fields": r"metadata.name!=a\,b"},
    ]:
        view = View(whole, **options)
        expected = [obj.name for obj in await cluster.list(view)]
        assert [obj.name for obj in created if view.contains(obj.to_manifest())] == expected


def test_a_selector_is_read_from_its_manifest_form():
    expressions = [{"key": "b", "operator": "NotIn", "values": ["x"]}]
    selector = Selector.from_manifest({"matchLabels": {"a": "x"}, "matchExpressions": expressions})
    assert selector == Selector.parse("a=x,b notin (x)")
    with pytest.raises(SelectorError, match="'in' is none of In, NotIn"):
        Selector.from_manifest({"matchExpressions": [{"key": "a", "operator": "in"}]})


@pytest.mark.parametrize(
    "options", [{"labels": "a in (b"}, {"labels": "a" * 20_000}, {"fields": "a"}]
)
def test_a_bad_selector_is_refused_when_the_view_is_made(options):
    with pytest.raises(SelectorError):
        View(Pod, **options)
