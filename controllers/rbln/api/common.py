"""Field types that both resources use."""

from typing import Annotated, Literal, TypeAlias

from rbln_operator.kube import Rule, Schema

Int32: TypeAlias = Annotated[int, Schema(format="int32")]
ImageName: TypeAlias = Annotated[str, Schema(pattern=r"[a-zA-Z0-9\-]+")]
PullPolicy: TypeAlias = Literal["Always", "IfNotPresent", "Never"]
State: TypeAlias = Literal["ready", "notReady", "ignored"]

REFUSED = "false"
"""The rule of a field that is declared only to be refused. Its message says what to do instead."""


def refused(fix: str) -> Rule:
    """Marks a field that people still write, but that this API does not have.

    Left undeclared, it would be dropped in silence for a client that does not validate strictly.
    The field needs a type that CEL knows, and the default None.
    """
    return Rule(REFUSED, fix)
