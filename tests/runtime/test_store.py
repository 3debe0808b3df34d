"""The store alone: the test plays both the watch and our own client."""

from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbln_operator import Index, Key, View
from rbln_operator.kinds import ConfigMap, Node
from rbln_operator.kube._resource import key_of
from rbln_operator.runtime._store import Store

SHOWN = View(ConfigMap, labels="shown=yes")
BY_COLOUR = Index(SHOWN, lambda c: c.data["colours"].split())
A, B = Key("default", "a"), Key("default", "b")


def raw(name, version, *, uid="", shown=True, colours="red"):
    metadata = {
        "namespace": "default",
        "name": name,
        "uid": uid or name,
        "resourceVersion": str(version),
        "labels": {"shown": "yes" if shown else "no"},
    }
    return {"metadata": metadata, "data": {"colours": colours}}


def is_shown(obj):
    return obj["metadata"]["labels"]["shown"] == "yes"


def relist(store, version, *items):
    store.begin_list()
    for key in store.replace({key_of(item): store.project(item) for item in items}, str(version)):
        store.repeat(key)


def filed(store, index):
    return {value: set(keys) for value, keys in store.index(index).items()}


def versions(store):
    return {key.name: int(obj.resource_version) for key, obj in store.objects.items()}


def listen(store):
    heard = []

    def describe(obj):
        return obj and f"{obj.uid}@{obj.resource_version}"

    store.subscribe(lambda c: heard.append((describe(c.old), describe(c.new), c.replayed)))
    return heard


@pytest.fixture
def store():
    store = Store(SHOWN)
    store.add_index(BY_COLOUR)
    return store


def test_a_relist_tells_of_what_went_what_came_and_what_stayed(store):
    relist(store, 3, raw("gone", 1), raw("same", 2), raw("edited", 3))
    heard = listen(store)
    heard.clear()
    relist(store, 9, raw("same", 2), raw("edited", 7), raw("new", 8))
    assert heard == [
        ("gone@1", None, False),
        ("edited@3", "edited@7", False),
        (None, "new@8", False),
        ("same@2", "same@2", True),
    ]


def test_a_new_object_of_an_old_name_is_a_delete_and_an_add(store):
    relist(store, 1, raw("a", 1, uid="first"))
    store.applied[A] = "remembered"
    heard = listen(store)
    relist(store, 5, raw("a", 5, uid="second"))
    assert heard[1:] == [("first@1", None, False), (None, "second@5", False)]
    assert not store.applied


def test_handlers_hear_only_once_the_whole_list_and_its_indexes_are_in_place(store):
    found = []
    store.subscribe(lambda _: found.append((versions(store), set(store.index(BY_COLOUR)["red"]))))
    relist(store, 2, raw("a", 1), raw("b", 2))
    assert found == [({"a": 1, "b": 2}, {A, B})] * 2


def test_a_late_handler_and_a_late_index_get_every_object(store):
    relist(store, 2, raw("a", 1), raw("b", 2))
    assert listen(store) == [(None, "a@1", True), (None, "b@2", True)]
    store.add_index(by_name := Index(SHOWN, lambda c: c.name + "!"))
    assert filed(store, by_name) == {"a!": {A}, "b!": {B}}


def test_a_failing_handler_or_index_is_logged_and_harms_no_other(store, caplog):
    answers = iter([None, ["late"], ["later"]])
    store.add_index(Index(SHOWN, lambda _: next(answers)))
    store.subscribe(lambda _: 1 / 0)
    heard = listen(store)
    store.observe(raw("a", 1), deleted=False)
    store.observe(raw("a", 2), deleted=False)
    assert (len(heard), filed(store, BY_COLOUR)) == (2, {"red": {A}})
    assert set(caplog.messages) == {"An index function failed", "A predicate or a mapper failed"}


def test_an_unreadable_object_keeps_its_last_state_and_is_reported_once(store, caplog):
    relist(store, 2, raw("a", 1), raw("b", 2, colours=7))
    for version in (3, 4):
        store.observe(raw("a", version, colours=7), deleted=False)
    assert (versions(store), set(store.unreadable), len(caplog.records)) == ({"a": 1}, {A, B}, 2)

    store.observe(raw("a", 5), deleted=False)
    store.observe(raw("b", 6, colours=7), deleted=True)
    assert (versions(store), store.unreadable) == ({"a": 5}, {})


def test_our_write_is_told_once_though_the_watch_repeats_it(store):
    heard = listen(store)
    store.wrote(raw("a", 1))
    store.observe(raw("a", 1), deleted=False)
    assert heard == [(None, "a@1", False)]


def test_a_late_answer_during_a_relist_is_no_step_back(store):
    relist(store, 6, raw("a", 6))
    store.begin_list()
    store.wrote(raw("a", 5))
    assert versions(store) == {"a": 6}


def test_what_we_deleted_never_shows_even_if_the_watch_had_not_shown_it_yet(store):
    store.removed(A, "a")
    store.observe(raw("a", 1), deleted=False)
    assert not store.objects


def test_after_a_restore_the_list_overrules_our_writes_and_lower_versions_count(store):
    relist(store, 100, raw("a", 90), raw("b", 91))
    store.wrote(raw("a", 200))
    store.removed(B, "b")
    relist(store, 50, raw("a", 40), raw("b", 41))
    assert versions(store) == {"a": 40, "b": 41}
    store.wrote(raw("a", 51))
    assert versions(store) == {"a": 51, "b": 41}


def test_the_watch_overrules_us_on_whether_a_view_holds_what_we_wrote():
    store = Store(View(ConfigMap, fields="known.only.to.the.server=yes"))
    store.wrote(raw("a", 1))
    store.observe(raw("a", 1), deleted=False)
    assert versions(store) == {"a": 1}


def test_a_views_namespace_means_nothing_for_a_cluster_scoped_kind():
    store = Store(View(Node, namespace="operator"))
    store.wrote({"metadata": {"name": "one", "uid": "1", "resourceVersion": "1"}})
    assert versions(store) == {"one": 1}


def test_versions_that_are_no_numbers_leave_everything_to_the_watch(store):
    store.wrote(raw("a", "x"))
    assert not store.objects
    store.observe(raw("a", "y"), deleted=False)
    assert store.objects[A].resource_version == "y"


class World:
    """A server's history, which reaches one store by three roads that keep no common time."""

    def __init__(self):
        self.store = Store(SHOWN)
        self.store.add_index(BY_COLOUR)
        self.history = [{}]  # the server's objects at each version
        self.changes = defaultdict(lambda: [0])  # the versions at which each name changed
        self.answers = []
        self.watched = 0
        self.listing = None
        self.floor = defaultdict(int)  # readers have seen each name as it was here, or later
        self.buried = set()
        self.told = {}
        self.store.subscribe(self.hear)

    def hear(self, change):
        key = change.objects[0].key
        assert self.told.pop(key, None) is change.old
        if change.new:
            self.told[key] = change.new

    def shown(self, version):
        return {name: obj for name, obj in self.history[version].items() if is_shown(obj)}

    def put(self, name, ours, shown, colours):
        version, before = len(self.history), self.history[-1].get(name)
        uid = before["metadata"]["uid"] if before else f"{name}{version}"
        obj = raw(name, version, uid=uid, shown=shown, colours=colours)
        self.history.append(self.history[-1] | {name: obj})
        self.changes[name].append(version)
        if ours:
            self.answers.append((obj, False))

    def put_the_same(self, name):
        if obj := self.history[-1].get(name):
            self.answers.append((obj, False))

    def delete(self, name, ours):
        if obj := self.history[-1].get(name):
            self.changes[name].append(len(self.history))
            self.history.append({k: v for k, v in self.history[-1].items() if k != name})
            if ours:
                self.answers.append((obj, True))

    def answer(self, which):
        if self.answers:
            obj, deleted = self.answers.pop(which % len(self.answers))
            name, uid, version = (obj["metadata"][k] for k in ("name", "uid", "resourceVersion"))
            if deleted:
                self.store.removed(key_of(obj), uid)
                self.buried.add(uid)
            else:
                self.store.wrote(obj)
                self.floor[name] = max(self.floor[name], int(version))

    def watch(self, bookmark):
        if self.listing or self.watched + 1 == len(self.history):
            return
        self.watched += 1
        before, after = self.shown(self.watched - 1), self.shown(self.watched)
        for name in before.keys() - after.keys():
            metadata = before[name]["metadata"] | {"resourceVersion": str(self.watched)}
            self.store.observe(before[name] | {"metadata": metadata}, deleted=True)
        for name, obj in after.items():
            if obj is not before.get(name):
                self.store.observe(obj, deleted=False)
        if bookmark:
            self.store.advance(str(self.watched))

    def relist(self, fail):
        if fail or not self.listing:
            self.listing = self.list_in_steps()
        next(self.listing, None)

    def list_in_steps(self):
        self.store.begin_list()
        yield
        version = len(self.history) - 1
        yield
        listed = {key_of(obj): self.store.project(obj) for obj in self.shown(version).values()}
        yield
        self.store.replace(listed, str(version))
        self.watched, self.listing = version, None

    def check(self):
        objects, seen = self.store.objects, versions(self.store)
        for name, changes in self.changes.items():
            possible = [
                version
                for version in changes
                if seen.get(name) == (version if name in self.shown(version) else None)
            ]
            assert possible[-1] >= self.floor[name], "a step back, or a write of ours is missing"
            self.floor[name] = min(v for v in possible if v >= self.floor[name])
        assert not self.buried & {obj.uid for obj in objects.values()}
        index = defaultdict(set)
        for key, obj in objects.items():
            for colour in obj.data["colours"].split():
                index[colour].add(key)
        assert filed(self.store, BY_COLOUR) == index
        assert self.told == objects


NAMES, FLAGS = st.sampled_from("aab"), st.booleans()
STEPS = st.one_of(
    st.tuples(st.just("put"), NAMES, FLAGS, FLAGS, st.sampled_from(["", "red", "red blue"])),
    st.tuples(st.just("put"), NAMES, FLAGS, st.just(True), st.just("blue")),
    st.tuples(st.just("put_the_same"), NAMES),
    st.tuples(st.just("delete"), NAMES, FLAGS),
    st.tuples(st.just("answer"), st.integers(0, 5)),
    st.tuples(st.just("watch"), FLAGS),
    st.tuples(st.just("watch"), st.just(False)),
    st.tuples(st.just("relist"), st.sampled_from([False] * 5 + [True])),
)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.lists(STEPS, min_size=25, max_size=60))
def test_in_any_history_readers_see_our_writes_never_step_back_and_end_up_right(steps):
    world = World()

    def take(step, *arguments):
        getattr(world, step)(*arguments)
        world.check()

    for step in steps:
        take(*step)
    while world.listing:
        take("relist", False)
    while world.answers or world.watched + 1 < len(world.history):
        take("watch", False)
        take("answer", 0)
    final = world.shown(-1).values()
    assert world.store.objects == {key_of(obj): ConfigMap.from_manifest(obj) for obj in final}
    world.store.advance(str(world.watched))
    assert not world.store._written


def test_an_index_holds_any_number_of_keys_under_a_value(store):
    for number in range(200):
        store.observe(raw(f"n{number}", number), deleted=False)
    for number in range(199):
        store.observe(raw(f"n{number}", 200 + number, colours="blue"), deleted=number % 2 == 0)
        store.observe(raw(f"n{number}", 400 + number, colours="green"), deleted=number > 0)
    assert filed(store, BY_COLOUR) == {
        "red": {Key("default", "n199")},
        "green": {Key("default", "n0")},
    }
