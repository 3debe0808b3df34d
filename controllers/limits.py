"""Limits on the lists of a spec that every pod gets a copy of."""

from rbln_operator.kube import Rule

MOST_ENTRIES = 1000
MOST_SECRETS = 100


def at_most(most: int, *paths: str) -> list[Rule]:
    """Rules for a `Definition`. A longer list that is stored already may be edited, but not grow.

    `maxItems` would refuse such edits, and on Kubernetes 1.29 every write to the object.
    """
    rules = []
    for path in paths:
        fits = f"!({_exists('self', path)}) || size(self.spec.{path}) <= {most}"
        no_longer = f"size(self.spec.{path}) <= size(oldSelf.spec.{path})"
        message = f"spec.{path} may have at most {most} entries"
        rules += [
            # A rule that names `oldSelf` is not asked about a new object, which has no status.
            Rule(f"has(self.status) || {fits}", message),
            Rule(f"{fits} || {_exists('oldSelf', path)} && {no_longer}", message),
        ]
    return rules


def _exists(root: str, path: str) -> str:
    steps = [root, "spec", *path.split(".")]
    return " && ".join(f"has({'.'.join(steps[:end])})" for end in range(2, len(steps) + 1))
