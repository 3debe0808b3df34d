"""The labels and annotations of a rollout, which the driver's reconciler reads as well."""

from attrs import evolve

from rbln_operator.rollout import Keys

_CONVENTIONAL = Keys.with_prefix("rebellions.ai/npu-driver-upgrade")
KEYS = evolve(
    _CONVENTIONAL,
    holder="driver-upgrade",
    claims=evolve(_CONVENTIONAL.claims, cleared=("rebellions.ai/npu-pod-eviction-blocked",)),
)
