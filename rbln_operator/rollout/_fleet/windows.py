"""When nodes may be started, by the clock on the wall of a time zone."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, time, timedelta
from typing import Annotated, TypeAlias
from zoneinfo import ZoneInfo

from attrs import frozen

from ...kube import Rule, Schema

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_Day: TypeAlias = Annotated[
    str,
    Schema(max_length=9),
    Rule(
        "self.matches('(?i)^((mon|fri|sun)(day)?|tue(s(day)?)?|wed(nesday)?"
        "|thu(rs(day)?)?|sat(urday)?)$')",
        "must be a day's name, such as Mon or Monday",
    ),
]
_TIME = "([01][0-9]|2[0-3]):[0-5][0-9]"


@frozen(kw_only=True)
class Window:
    """A stretch of time that comes back every week."""

    days: Annotated[tuple[_Day, ...], Schema(min_items=1, max_items=14)] = ()
    """The days on which it opens, such as `Sat` or `saturday`. Left out: every day."""
    start: Annotated[str, Schema(pattern=f"^{_TIME}$", max_length=5)]
    """Such as `"22:00"`, in quotes."""
    end: Annotated[str, Schema(pattern=f"^({_TIME}|24:00)$", max_length=5)]
    """If it is before `start`, the window closes on the next day."""
    time_zone: Annotated[str, Schema(max_length=64)] = "UTC"
    """An IANA name, such as `Asia/Seoul`."""

    def _problem(self) -> str:
        try:
            ZoneInfo(self.time_zone)
        except (KeyError, ValueError, OSError):
            return f"timeZone {self.time_zone!r} is unknown; use a name such as Europe/Berlin"
        return ""

    def _openings(self, now: datetime) -> Iterator[tuple[datetime, datetime]]:
        """Start and end of each opening from yesterday to a fortnight ahead.

        A time that the clocks skip comes as much later, and one that they repeat counts once.
        """
        zone, days = ZoneInfo(self.time_zone), {day[:3].lower() for day in self.days}
        today = datetime.combine(now.astimezone(zone).date(), time(), zone)
        for midnight in (today + timedelta(days=ahead) for ahead in range(-1, 15)):
            if not days or _DAYS[midnight.weekday()] in days:
                # Within one zone, Python's arithmetic is the wall clock's.
                start, end = midnight + _offset(self.start), midnight + _offset(self.end)
                end += timedelta(days=self.end < self.start)
                if start.astimezone(UTC) < end.astimezone(UTC):
                    yield start.astimezone(UTC), end.astimezone(UTC)


Windows: TypeAlias = Annotated[
    tuple[
        Annotated[
            Window,
            Rule(
                "self.start != self.end", 'the window is empty; a whole day is "00:00" to "24:00"'
            ),
        ],
        ...,
    ],
    Schema(max_items=32),
]


def problem_of(windows: Iterable[Window]) -> str:
    problems = ((index, window._problem()) for index, window in enumerate(windows))
    return next((f"windows[{index}].{problem}" for index, problem in problems if problem), "")


def next_opening(windows: Iterable[Window], now: datetime) -> datetime | None:
    """None while a window is open, or if there are none."""
    openings = [span for window in windows for span in window._openings(now) if span[1] > now]
    first = min((start for start, _ in openings), default=now)
    return first if first > now else None


def _offset(text: str) -> timedelta:
    hours, _, minutes = text.partition(":")
    return timedelta(hours=int(hours), minutes=int(minutes))
