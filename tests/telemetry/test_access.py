import asyncio
from collections import Counter

import pytest

from rbln_operator.telemetry._access import MOST_REMEMBERED, Access

pytestmark = pytest.mark.looptime


class Reviews:
    """Knows the tokens `reader`, who may scrape, and `outsider`."""

    def __init__(self):
        self.count = Counter()
        self.seconds = 0
        self.access = Access(self._answer)

    async def check(self, token, peer="10.0.0.1"):
        return await self.access.check(f"Bearer {token}", peer, "/metrics")

    async def _answer(self, review):
        self.count[review["kind"]] += 1
        await asyncio.sleep(self.seconds)
        spec = review["spec"]
        if "token" not in spec:
            return {"allowed": spec["user"] == "reader"}
        is_known = spec["token"] in ("reader", "outsider")
        return {"authenticated": is_known, "user": {"username": spec["token"]}}


@pytest.mark.parametrize(
    ("token", "status", "permission_reviews"),
    [("reader", 200, 2), ("outsider", 403, 18), ("x", 401, 0)],
)
async def test_each_answer_is_remembered_for_its_own_time(token, status, permission_reviews):
    reviews = Reviews()
    for _ in range(90):
        assert await reviews.check(token) == status
        await asyncio.sleep(6.1)
    assert reviews.count == Counter(TokenReview=9, SubjectAccessReview=permission_reviews)


async def test_scrapes_at_the_same_time_share_one_review_though_the_first_hangs_up():
    reviews = Reviews()
    reviews.seconds = 1
    first, *others = (asyncio.create_task(reviews.check("reader")) for _ in range(50))
    await asyncio.sleep(0.5)
    first.cancel()
    assert set(await asyncio.gather(*others)) == {200}
    assert reviews.count == Counter(TokenReview=1, SubjectAccessReview=1)


async def test_a_review_that_hangs_is_a_500_after_ten_seconds_and_is_tried_again(looptime):
    reviews = Reviews()
    reviews.seconds = 3600
    assert await reviews.check("reader") == 500
    assert looptime == 10
    reviews.seconds = 0
    await asyncio.sleep(3)
    assert await reviews.check("reader") == 200


async def test_bad_tokens_from_everywhere_are_rationed_and_displace_no_scraper():
    reviews = Reviews()
    assert await reviews.check("reader") == 200
    for n in range(5000):
        assert await reviews.check(f"bad-{n}", peer=f"peer-{n}") in (401, 429)
        await asyncio.sleep(0.02)
    assert reviews.count["TokenReview"] <= 1 + 30 + 5 * 100
    assert await reviews.check("reader") == 200
    tables = [table for table in vars(reviews.access).values() if isinstance(table, dict)]
    assert max(map(len, tables)) == MOST_REMEMBERED


async def test_one_noisy_address_does_not_keep_a_new_scraper_out():
    reviews = Reviews()
    answers = Counter([await reviews.check(f"bad-{n}", peer="noisy") for n in range(100)])
    assert answers == {401: 10, 429: 90}
    assert await reviews.check("reader") == 200
