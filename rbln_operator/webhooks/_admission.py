"""Admission webhooks as values: which writes to be asked about, and what to call."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar, Generic, Literal, TypeAlias

from attrs import Factory, field, frozen

from ..kube import Client, Selector, ViewLike
from ..kube._misuse import require_choice, require_frozen
from ..kube._resource import R
from ..kube._view import as_view
from ..runtime import Cache, Index, Right
from ..runtime._misuse import require_async, require_each, require_lists

Operation: TypeAlias = Literal["CREATE", "UPDATE", "DELETE"]

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_LONGEST_TIMEOUT = 30  # the API server's


class Denied(Exception):
    """Raise it to refuse a write. Whoever made the write reads the text."""


@frozen
class Admission(Generic[R]):
    """A write that the API server asks about. In a unit test, make one: `Admission(obj)`."""

    obj: R
    """As it would be stored; for a `DELETE`, as it is. Its name may be yet to be generated."""
    old: R | None = None
    """As it is stored. None for a `CREATE`, and if the stored object no longer fits its class."""
    operation: Operation = field(
        default=Factory(lambda self: "UPDATE" if self.old else "CREATE", takes_self=True),
        kw_only=True,
    )
    dry_run: bool = field(default=False, kw_only=True)
    """Nothing will be stored, so the webhook must not change anything either."""
    user: str = field(default="", kw_only=True)
    groups: tuple[str, ...] = field(default=(), kw_only=True)
    warnings: list[str] = field(factory=list, kw_only=True)
    """Append to it. kubectl prints each, whether or not the write is allowed."""
    _cache: Cache | None = field(default=None, kw_only=True, alias="cache", repr=False)
    _client: Client | None = field(default=None, kw_only=True, alias="client", repr=False)

    @property
    def cache(self) -> Cache:
        """Holds what the webhook `reads`. It may be a moment behind the API server."""
        if self._cache is None:
            raise LookupError("this webhook has no cache; name what it looks up in `reads=[...]`")
        return self._cache

    @property
    def client(self) -> Client:
        """For live requests, on any replica. In a dry run its writes are dry runs too."""
        if self._client is None:
            raise LookupError("this webhook has no client; serve it as part of an Operator")
        return self._client


class _Hook(Generic[R]):
    _action: ClassVar[str]

    def __init__(
        self,
        view: ViewLike[R],
        handle: Callable[[Admission[R]], Awaitable[Any]],
        name: str,
        operations: Sequence[Operation],
        reads: Sequence[ViewLike[Any] | Index[Any]],
        rights: Sequence[Right],
        on_failure: str,
        timeout: int,
    ) -> None:
        self._view = as_view(view)
        require_frozen(self._view.kind)
        require_async(handle, "request")
        require_lists(operations=operations, reads=reads, rights=rights)
        require_each(rights, Right, 'write `rights=[Right(kind, "get")]`')
        require_choice("on_failure", on_failure, Literal["Fail", "Ignore"])
        if not operations:
            raise ValueError('the webhook would never be called; write `operations=["CREATE"]`')
        for operation in operations:
            require_choice("operations", operation, Operation)
        if self._view.fields:
            raise ValueError(
                "the server cannot choose writes by `fields`; test them in the webhook"
            )
        if not (isinstance(timeout, int) and 1 <= timeout <= _LONGEST_TIMEOUT):
            raise ValueError(f"`timeout` is 1 to {_LONGEST_TIMEOUT} seconds, not {timeout!r}")
        self.name = name or self._view.kind.kind.lower()
        if not _NAME.fullmatch(self.name):
            raise ValueError(f"{name!r} cannot name a webhook; use a to z, digits and hyphens")
        self.path = f"/{self._action}/{self.name}"
        self._selector = Selector.parse(self._view.labels)._to_manifest()
        self._handle = handle
        self._operations = tuple(operations)
        self._reads = tuple(reads)
        self._rights = tuple(rights)
        self._on_failure = on_failure
        self._timeout = timeout


class Validator(_Hook[R]):
    """Calls `validate(request)` before an object of the view is stored. Raise `Denied` to refuse.

    Any other exception refuses too, and is logged. `reads` names what it looks up in
    `request.cache`, and `rights` what it asks of `request.client`. `on_failure` says what becomes
    of the write if no replica answers within `timeout` seconds. The name defaults to the kind in
    lower case. Writes to a subresource, such as `status`, are not asked about.
    """

    _action = "validate"

    def __init__(
        self,
        view: ViewLike[R],
        validate: Callable[[Admission[R]], Awaitable[None]],
        *,
        name: str = "",
        operations: Sequence[Operation] = ("CREATE", "UPDATE"),
        reads: Sequence[ViewLike[Any] | Index[Any]] = (),
        rights: Sequence[Right] = (),
        on_failure: Literal["Fail", "Ignore"] = "Fail",
        timeout: int = 10,
    ) -> None:
        super().__init__(view, validate, name, operations, reads, rights, on_failure, timeout)


class Defaulter(_Hook[R]):
    """Has the server store what `default(request)` returns, in place of `request.obj`.

    Fields that the class does not declare stay as they are. It is called before the schema is
    checked, so a required field may be empty. The other arguments are those of `Validator`.
    """

    _action = "default"

    def __init__(
        self,
        view: ViewLike[R],
        default: Callable[[Admission[R]], Awaitable[R]],
        *,
        name: str = "",
        operations: Sequence[Operation] = ("CREATE", "UPDATE"),
        reads: Sequence[ViewLike[Any] | Index[Any]] = (),
        rights: Sequence[Right] = (),
        on_failure: Literal["Fail", "Ignore"] = "Fail",
        timeout: int = 10,
    ) -> None:
        super().__init__(view, default, name, operations, reads, rights, on_failure, timeout)
        if "DELETE" in operations:
            raise ValueError("a deletion has nothing to default; use a Validator")
