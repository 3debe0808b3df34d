"""What the operator's image must be, besides able to run."""

import json

_MOST_BYTES = 130_000_000
_UNWANTED = ("pip", "pip-*", "ensurepip", "cc", "gcc*", "*-gcc*", "pytest*", "testing")


def check(images, first, later):
    """Returns the size, unpacked. The two builds differ in one line of our code."""
    size = int(images.with_root(first, 'du --summarize --bytes "$root" | cut -f1'))
    assert size <= _MOST_BYTES, f"the image has {size:,} bytes"

    for name in _UNWANTED:
        script = 'cd "$root"; find . -name "$1" -not -path "./usr/share/doc/*" -not -path "./var/*"'
        assert not (found := images.with_root(first, script, name)), f"the image has {found}"

    one, other = (json.loads(images.buildah("inspect", each))["OCIv1"] for each in (first, later))
    assert int(one["config"]["User"].partition(":")[0]) != 0, "the image runs as root"
    layers = zip(one["rootfs"]["diff_ids"], other["rootfs"]["diff_ids"], strict=True)
    assert [a == b for a, b in layers] == [True, True, False], "our code must be a layer apart"
    return size
