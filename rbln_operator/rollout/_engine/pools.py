"""What the cache shows of an accelerator's DaemonSets, and of the verdicts on them."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...kinds import DaemonSet, Node
from ...kube import Key, Selector
from ...nodes import why_not_placed, why_not_selected
from ...runtime import Cache, Index
from .._accelerator import Accelerator
from .._fleet.faults import SOAK, Fault, halting
from .._policy import Procedure, Ring, UpgradePolicy
from .._stages.driver import Lineage
from .._stages.facts import Facts
from .dry_runs import DryRuns, Source
from .records import Record, Records

DRIVERS, VALIDATORS, COMPANIONS, ROLLING = "drivers", "validators", "companions", "rolling"


class Replacement(NamedTuple):
    """See the fields of `Facts` with these names."""

    replacements: tuple[DaemonSet, ...] = ()
    unplaceable: str = ""
    refused: str = ""


class Pools:
    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator, self._keys = accelerator, accelerator.keys
        self.is_driver = Selector.parse(accelerator.driver_labels).matches
        validators = accelerator.validator_labels or accelerator.driver_labels
        self.is_validator = Selector.parse(validators).matches
        self.index = Index(accelerator.daemon_sets, self._file)
        self.records = Records(self._keys.holder, accelerator.daemon_sets.namespace)
        self.dry_runs = DryRuns(self._keys.acceptance)
        self._last_good: dict[str, tuple[tuple[object, ...], str | None]] = {}
        self._revisions: dict[str, tuple[tuple[object, ...], str]] = {}

    def is_companion(self, labels: Mapping[str, str]) -> bool:
        selector = self._accelerator.companion_labels
        return bool(selector) and Selector.parse(selector).matches(labels)

    def validates(self, labels: Mapping[str, str], node: Node) -> bool:
        return self.is_validator(labels) and self._accelerator.validates(labels, node)

    def selecting(self, cache: Cache, role: str, node: Node) -> list[DaemonSet]:
        living = (each for each in cache.find(self.index, role) if not each.terminating)
        return [each for each in living if not why_not_selected(each, node)]

    def of(self, cache: Cache, driver: str) -> list[DaemonSet]:
        return cache.find(self.index, f"of {driver}")

    def digests(self, cache: Cache, driver: str) -> dict[str, str]:
        return {s.name: self._accelerator.revision(s).digest for s in self.of(cache, driver)}

    def lineage(self, cache: Cache, daemon_set: DaemonSet) -> Lineage:
        accelerator = self._accelerator
        name, digest = accelerator.driver_of(daemon_set), accelerator.revision(daemon_set).digest
        is_good = self._last_good_digest(cache, name, daemon_set) == digest
        return Lineage(name, daemon_set.name, digest, is_good or accelerator.is_trusted(daemon_set))

    def replacement(self, cache: Cache, node: Node, source: DaemonSet) -> Replacement:
        """Whether the node would get a pod of `source`, and a validator for it."""
        node = self._accelerator.unpaused(node)
        living = [each for each in cache.find(self.index, VALIDATORS) if not each.terminating]
        provers = [each for each in living if self.validates(each.pod_labels, node)]
        provers.sort(key=lambda s: (bool(why_not_placed(s, node)), bool(why_not_selected(s, node))))
        needed, unplaceable, refused = (source, *provers[:1]), "", ""
        if living and not provers:
            unplaceable = "a DaemonSet whose pod can validate such a node"
        for each in reversed(needed):
            if why := why_not_placed(each, node):
                unplaceable = f"DaemonSet {each.name} to be able to run there ({why})"
            if why := self.dry_runs.refusal_of(each):
                refused = f"the server to admit the pods of DaemonSet {each.name} ({why})"
        if source.update_strategy != "OnDelete":
            unplaceable = f"DaemonSet {source.name} to have the updateStrategy OnDelete"
        return Replacement(needed, unplaceable, refused)

    def template_for(self, procedure: Procedure | Ring) -> Key | None:
        """The PodTemplate of its acceptance pod, if it has one."""
        namespace, rules = self._accelerator.daemon_sets.namespace, procedure.acceptance
        return Key(namespace, rules.pod_template) if rules else None

    def templates_in(self, policy: UpgradePolicy) -> list[Key]:
        return sorted(set(filter(None, map(self.template_for, policy._scopes))))

    def sources(self, facts: Facts) -> list[Source]:
        """Of all the pods that the node's upgrade needs."""
        return [*facts.replacements, *filter(None, [self.template_for(facts.procedure)])]

    def untestable(self, procedure: Procedure) -> str:
        if (template := self.template_for(procedure)) and (
            why := self.dry_runs.refusal_of(template)
        ):
            return f"the server to admit the pod of PodTemplate {template.name} ({why})"
        return ""

    def revisions(self, cache: Cache) -> list[str]:
        """The `revision` of every driver that has one just now."""
        drivers = set(map(self._accelerator.driver_of, cache.find(self.index, DRIVERS)))
        return list(filter(None, (self.revision(cache, each) for each in drivers)))

    def revision(self, cache: Cache, name: str) -> str:
        """The driver's `version@id`, for approvals. Empty while a DaemonSet lags behind it."""
        kind, pools = self._accelerator.driver_kind, self.of(cache, name)
        if not pools:
            return ""
        digests, driver = self.digests(cache, name), kind.get(cache, name) if kind else None
        if kind is None or driver is None:
            identity = hashlib.sha256(" ".join(sorted(digests.values())).encode()).hexdigest()
            return f"{self._accelerator.version(pools[0])}@{identity[:8]}"
        driver = kind.in_force(driver)
        # Finding out takes rendering the driver, which is too slow to do at each admission.
        asked, known = (driver.spec, [each.annotations for each in pools], digests), self._revisions
        if name not in known or known[name][0] != asked or not known[name][1]:
            wanted = kind.digests(driver, cache)
            lags = any(wanted.get(pool, digest) != digest for pool, digest in digests.items())
            identity = hashlib.sha256(kind.fingerprint(driver).encode()).hexdigest()
            version = self._accelerator.version(min(pools, key=lambda s: s.name not in wanted))
            known[name] = asked, "" if lags else f"{version}@{identity[:8]}"
        return known[name][1]

    # Verdicts.

    def rejected(self, cache: Cache, name: str) -> str:
        """The version that the driver is rolled back from, if it is."""
        kind = self._accelerator.driver_kind
        driver = kind.get(cache, name) if kind else None
        return found.version if kind and driver and (found := kind.rejection(driver)) else ""

    def faults(self, cache: Cache, record: Record) -> list[Fault]:
        """Those of the record that are against the version in the driver's DaemonSets."""
        if not record.faults:
            return []
        pools, digests = self.of(cache, record.driver), self.digests(cache, record.driver)

        def stands(fault: Fault) -> bool:
            if any(each.generation < fault.generations.get(each.uid, 0) for each in pools):
                return True  # this cache has yet to see the version that failed
            is_elsewhere = digests.keys().isdisjoint(fault.digests)
            return fault.is_against(
                digests, self.fingerprint(cache, record.driver) if is_elsewhere else ""
            )

        return list(filter(stands, record.faults))

    def halts(self, cache: Cache) -> dict[str, Fault]:
        """By driver, a fault that halts it. One that no node bears any more comes first."""
        return {
            record.driver: min(faults, key=lambda fault: self.is_borne(cache, fault))
            for record in self.records.with_faults(cache)
            if (faults := halting(self.faults(cache, record)))
        }

    def is_borne(self, cache: Cache, fault: Fault) -> bool:
        """Whether its node still shows the failure, or is having another try."""
        keys, node = self._keys, cache.get(Node, fault.failure.node)
        if node is None or node.uid != fault.node_uid:
            return False
        return keys.holds_slot(node) or keys.is_on_trial(node)

    def why_halted(self, cache: Cache, fault: Fault) -> str:
        what = f"{fault.failure.node} failed" + (" its soak" if fault.failure.step == SOAK else "")
        if self.is_borne(cache, fault):
            return what
        retry = f"`kubectl annotate node <name> {self._keys.requested}=true`"
        return f"{what} and has left the rollout; to go on, give a waiting node {retry}"

    def fingerprint(self, cache: Cache, name: str) -> str:
        """Of the driver's spec in force, if its DaemonSets have been made from that."""
        kind = self._accelerator.driver_kind
        if kind is None or (driver := kind.get(cache, name)) is None:
            return ""
        driver = kind.in_force(driver)
        is_rendered = self.digests(cache, name).items() <= kind.digests(driver, cache).items()
        return kind.fingerprint(driver) if is_rendered else ""

    def _last_good_digest(self, cache: Cache, name: str, daemon_set: DaemonSet) -> str | None:
        kind = self._accelerator.driver_kind
        if kind is None or (driver := kind.get(cache, name)) is None:
            return None
        revisions: Any = getattr(driver.status, "revisions", None)
        if not (good := revisions and revisions.last_good):
            return None
        # Finding out takes rendering the driver, which is too slow to do for each node.
        asked = driver.uid, driver.generation, good, daemon_set.uid, daemon_set.annotations
        known = self._last_good.get(daemon_set.name)
        if known is None or known[0] != asked or known[1] is None:
            digests = kind.digests(kind.with_inputs(driver, good), cache)
            known = self._last_good[daemon_set.name] = asked, digests.get(daemon_set.name)
        return known[1]

    def _file(self, daemon_set: DaemonSet) -> Iterator[str]:
        if self.is_driver(daemon_set.labels):
            yield from (DRIVERS, f"of {self._accelerator.driver_of(daemon_set)}")
            if daemon_set.update_strategy != "OnDelete":
                yield ROLLING
        elif self.is_validator(daemon_set.pod_labels):
            yield VALIDATORS
        elif self.is_companion(daemon_set.labels):
            yield COMPANIONS
