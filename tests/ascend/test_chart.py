"""The chart's Ascend values."""

import pytest

from tests.deploy.chart import Chart

CARD = "huawei.com/Ascend310P"


@pytest.fixture
def chart(control_plane):
    return Chart(control_plane)


def quota(**values):
    return {"ascend": {"enabled": True, "acpQuota": {"enabled": True, **values}}}


def test_the_chart_says_nothing_of_ascend_unless_it_is_enabled(chart):
    rendered = str(chart.render("", "--include-crds"))
    assert "ascend" not in rendered
    assert "openfuyao" not in rendered
    assert "cpaas" not in str(chart.render({"ascend": {"enabled": True}}))


def test_each_listed_key_gets_a_quota_config_map(chart):
    objects = chart.render(quota(hamiKeys=[CARD, f"{CARD}-memory"])).values()
    public = [each for each in objects if each["metadata"].get("namespace") == "kube-public"]
    data = {each["metadata"]["name"].removeprefix("cf-crl-"): each["data"] for each in public}

    assert data.keys() == {
        *("huawei-ascend910", "huawei-npu-config"),
        *("hami-ascend310p", "hami-ascend310p-memory", "hami-ascend-vnpu-config"),
    }
    assert all(isinstance(value, str) for each in data.values() for value in each.values())
    whole = {"key": "huawei.com/Ascend910", "labelEn": "Ascend 910", "resourceUnit": "count"}
    assert whole.items() <= data["huawei-ascend910"].items()
    memory = {"resourceUnit": "Mi", "ignoreNodeCheck": "true", "relatedResources": CARD}
    assert memory.items() <= data["hami-ascend310p-memory"].items()
    assert data["hami-ascend310p"]["relatedResources"] == f"{CARD}-memory"
    assert data["hami-ascend-vnpu-config"]["nodeLabelValue"] == "on"


def test_a_key_of_another_vendor_is_refused(chart):
    assert "acpQuota" in chart.refusal(quota(keys=["nvidia.com/gpu"]))
