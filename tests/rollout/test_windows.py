from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbln_operator.rollout import UpgradePolicy, Window
from rbln_operator.rollout._fleet.windows import next_opening

BERLIN = "Europe/Berlin"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC) if text else None


@pytest.mark.parametrize(
    ("window", "now", "opening"),
    [
        # 2027-03-26 is a Friday.
        (Window(days=("FRI",), start="22:00", end="06:00"), "2027-03-26 21:59", "2027-03-26 22:00"),
        (Window(days=("friday",), start="22:00", end="06:00"), "2027-03-27 05:59", ""),
        (Window(days=("Fri",), start="22:00", end="06:00"), "2027-03-27 06:00", "2027-04-02 22:00"),
        (Window(days=("Sat",), start="22:00", end="06:00"), "2027-03-27 05:00", "2027-03-27 22:00"),
        (Window(start="00:00", end="24:00"), "2027-03-26 23:59:59", ""),
        (Window(start="09:00", end="10:00", time_zone="Asia/Seoul"), "2027-03-26 00:30", ""),
        # On 2027-03-28 Berlin's clocks skip from 02:00 to 03:00, which is 01:00 UTC.
        (Window(start="22:00", end="06:00", time_zone=BERLIN), "2027-03-28 03:59", ""),
        (Window(start="22:00", end="06:00", time_zone=BERLIN), "2027-03-28 04:00", "2027-03-28 20:00"),
        (Window(start="02:30", end="05:00", time_zone=BERLIN), "2027-03-28 00:00", "2027-03-28 01:30"),
        (Window(start="02:00", end="03:00", time_zone=BERLIN), "2027-03-28 00:00", "2027-03-29 00:00"),
        # On 2027-10-31 they go back from 03:00 to 02:00.
        (Window(start="22:00", end="06:00", time_zone=BERLIN), "2027-10-31 04:59", ""),
        (Window(start="02:00", end="02:30", time_zone=BERLIN), "2027-10-31 00:45", "2027-11-01 01:00"),
    ],
)  # fmt: skip
def test_the_next_opening(window, now, opening):
    assert next_opening([window], at(now)) == at(opening)


@settings(derandomize=True, deadline=None)
@given(
    minutes=st.integers(0, 365 * 24 * 60),
    zone=st.sampled_from([BERLIN, "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"]),
    day=st.sampled_from(["Mon", "Sat", "Sun"]),
)
def test_a_window_is_open_when_the_wall_clock_says_so(minutes, zone, day):
    window = Window(days=(day,), start="20:00", end="07:00", time_zone=zone)
    now = at("2027-01-01 00:00") + timedelta(minutes=minutes)
    wall = now.astimezone(ZoneInfo(zone))
    evening = f"{wall:%a}" == day and wall.hour >= 20
    morning = f"{wall - timedelta(days=1):%a}" == day and wall.hour < 7

    opening = next_opening([window], now)

    assert (opening is None) == (evening or morning)
    if opening:
        assert f"{opening.astimezone(ZoneInfo(zone)):%a %H:%M}" == f"{day} 20:00"
        assert opening - now < timedelta(days=7)


@pytest.mark.parametrize("zone", ["", "Asia", "../etc/passwd", "/UTC", "KST", "a\0b"])
def test_what_is_no_time_zone_is_named(zone):
    policy = UpgradePolicy(windows=(Window(start="01:00", end="02:00", time_zone=zone),))
    assert policy.problem.startswith(f"upgradePolicy.windows[0].timeZone {zone!r} is unknown")
