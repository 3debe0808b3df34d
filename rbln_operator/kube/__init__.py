"""Connecting and talking to Kubernetes: the client, typed resources, selectors and CRDs."""

from ._client import Client, PatchType, Propagation
from ._codec import decode, encode
from ._conditions import Condition, Conditions, find_condition, with_conditions
from ._connection import Connection, load_connection
from ._crd import crd_for
from ._errors import (
    AlreadyExists,
    ApiError,
    Cause,
    ConfigError,
    Conflict,
    ConnectionFailed,
    DecodeError,
    Expired,
    Forbidden,
    Invalid,
    KubeError,
    NotFound,
    TooManyRequests,
    Unauthorized,
    UnknownKind,
    Unreachable,
    VersionTooLarge,
)
from ._frozen import EMPTY, Manifest
from ._further import Method
from ._ownership import OwnershipError, owned_by
from ._resource import Key, Owner, Resource, Unstructured, metadata_of
from ._schema import Column, Definition, Rule, Scale, Schema
from ._selectors import Selector, SelectorError, is_label_key, is_label_value
from ._view import View, ViewLike

__all__ = [
    "EMPTY",
    "AlreadyExists",
    "ApiError",
    "Cause",
    "Client",
    "Column",
    "Condition",
    "Conditions",
    "ConfigError",
    "Conflict",
    "Connection",
    "ConnectionFailed",
    "DecodeError",
    "Definition",
    "Expired",
    "Forbidden",
    "Invalid",
    "Key",
    "KubeError",
    "Manifest",
    "Method",
    "NotFound",
    "Owner",
    "OwnershipError",
    "PatchType",
    "Propagation",
    "Resource",
    "Rule",
    "Scale",
    "Schema",
    "Selector",
    "SelectorError",
    "TooManyRequests",
    "Unauthorized",
    "UnknownKind",
    "Unreachable",
    "Unstructured",
    "VersionTooLarge",
    "View",
    "ViewLike",
    "crd_for",
    "decode",
    "encode",
    "find_condition",
    "is_label_key",
    "is_label_value",
    "load_connection",
    "metadata_of",
    "owned_by",
    "with_conditions",
]
