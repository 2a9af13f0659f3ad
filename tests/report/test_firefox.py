"""The page in Firefox: as a file, and in a sandboxed frame."""

import pytest

from tests.report.browser import FIREFOX, firefox, framed
from tests.report.profiles import on_a_device

pytest.importorskip("marionette_driver")
pytestmark = pytest.mark.skipif(FIREFOX is None, reason="firefox is not on PATH")

_DRAWN = {
    "summary": "canvas",
    "timeline": ".lane[aria-label=device] .call",
    "flame": ".flame g[name=Net]",
    "roofline": ".scatter circle",
    "source": ".listing td",
    **dict.fromkeys(("causes", "modules", "classes", "ops", "kernels", "functions"), "td a"),
}


@pytest.fixture(scope="module")
def fox(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as browser:
        yield browser


@pytest.mark.parametrize("in_frame", [False, True])
def test_every_tab_draws_and_links_lead_there_and_back(fox, tmp_path, in_frame):
    def find(selector):
        return fox.find_element("css selector", selector)

    outer = framed(on_a_device(), tmp_path, "sandbox=allow-scripts")
    fox.switch_to_frame()
    fox.navigate((outer if in_frame else tmp_path / "inner.html").as_uri())
    if in_frame:
        fox.switch_to_frame(find("iframe"))
    for tab, drawn in _DRAWN.items():
        find(f"nav [data-route={tab}]").click()
        assert find(f"main {drawn}").rect["width"] > 0, tab

    find("nav [data-route=flame]").click()
    find("main input").send_keys("h.0 ")
    assert find("[role=status]").text.startswith("1 frame, 4.00 ms")
    find(".flame g[name='h.0'] rect").click()
    find(".flame").send_keys("o")
    assert find("tr[aria-current] .column-backward_ns").text == "8.00 ms"
    find("button[value=run]").click()
    assert find("tr[aria-current] .column-backward_ns").text == "104 ms"
    if find("#back").is_displayed():
        find("#back").click()
    else:
        fox.execute_script("history.back()")
    assert find(".details strong").text == "Net.h.0"
    assert find("main input").get_property("value") == "h.0 "
