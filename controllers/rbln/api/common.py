"""Field types that both resources use."""

from typing import Annotated, Literal, TypeAlias

from rbln_operator.kube import Schema

Int32: TypeAlias = Annotated[int, Schema(format="int32")]
ImageName: TypeAlias = Annotated[str, Schema(pattern=r"[a-zA-Z0-9\-]+")]
PullPolicy: TypeAlias = Literal["Always", "IfNotPresent", "Never"]
State: TypeAlias = Literal["ready", "notReady", "ignored"]
