"""docs/stored-keys.md names every key that the engines and maintenance store."""

from pathlib import Path

import attrs
import pytest

from rbln_controllers.ascend.names import KEYS as ASCEND
from rbln_controllers.maintenance import api
from rbln_controllers.rbln.keys import KEYS as RBLN
from rbln_operator.nodes import ReasonCode

DOCS = Path(__file__).parent.parent / "docs"


def names_in(value):
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [name for part in parts for name in names_in(part)]
    return [value] if value and "/" in value else []


@pytest.mark.parametrize(
    ("keys", "prefix"),
    [(RBLN, "rebellions.ai/npu-driver-upgrade"), (ASCEND, "npu.openfuyao.com/driver-upgrade")],
)
def test_every_key_is_in_the_table(keys, prefix):
    page = (DOCS / "stored-keys.md").read_text()
    of_requests = (
        *api.PROGRESS_NOTES,
        api.SERVED,
        api.NEVER_EXPIRE,
        api.POOL_LABEL,
        api.POOL_PAUSED,
    )
    names = [*names_in(attrs.asdict(keys)), *keys.notes, *of_requests]
    assert [name for name in names if f"`{name.replace(prefix, '…')}`" not in page] == []


def test_every_reason_code_is_explained():
    page = (DOCS / "driver-upgrades.md").read_text()
    assert [code for code in ReasonCode if f"`{code}`" not in page] == []
