"""The page, in Chromium."""

import shutil

import pytest

from shardwise import Mesh, search
from shardwise.cost import Estimator, Job, report
from shardwise.plan.report import html_report
from shardwise.plan.units import size_text
from tests.cost.models import H100, TENSOR, Stack
from tests.report.stack import planned, stack

playwright = pytest.importorskip("playwright.sync_api")

HOSTILE = (
    """</script></title></template>"'><img src=x onerror=alert(1)><script>alert(1)</script>&lt;"""
)


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if path is None:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a plan's page, and fails the test if the page errs, alerts or fetches anything."""
    context, events = browser.new_context(offline=True), []

    def open_page(plan, width=1200, **options):
        """Of a plan, or of a page's text."""
        path = tmp_path / "plan.html"
        text = plan if isinstance(plan, str) else html_report(plan, **options)
        path.write_text(text, encoding="utf-8")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        for kind in "pageerror", "console", "dialog":
            page.on(kind, lambda event: events.append(event))
        page.on("request", lambda request: request.url == path.as_uri() or events.append(request))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert events == []


def open_everything(page):
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    playwright.expect(page.locator(".picture")).to_have_count(page.locator(".tensor").count())


def test_a_tensor_opens_to_its_tiles_and_a_tile_marks_its_devices(show):
    page = show(planned())
    assert page.locator(".layer[open] > summary .name").inner_text() == "layers.0-3"
    tensor = page.locator(".tensor", has_text="layers.0.down.weight")
    tensor.locator("summary").click()
    playwright.expect(tensor.locator(".tiles td")).to_have_text(["tp=0", "tp=1", "tp=2", "tp=3"])
    assert "192:256" in tensor.locator(".tiles").inner_text()
    tensor.locator(".tiles td").nth(2).hover()
    assert tensor.locator(".devices .marked").all_inner_texts() == ["2", "6"]


def test_search_finds_a_tensor_of_a_folded_layer(show):
    page = show(planned())
    names = page.locator(".tensor > summary .name:visible")
    before = names.all_inner_texts()
    page.get_by_label("Find a tensor").fill("layers.3.up.RELU")
    assert names.all_inner_texts() == ["up.relu"]
    page.get_by_label("Find a tensor").fill("")
    assert names.all_inner_texts() == before


def test_the_chart_keeps_the_peak_and_reads_a_step(show):
    plan = planned(stack(100), train=True, optimizer="sgd")  # more steps than the chart has columns
    page = show(plan, device_memory=plan.memory.peak // 2)
    assert "does not fit" in page.locator(".figures .bad").inner_text()
    assert page.locator(".scale span").first.inner_text() == size_text(plan.memory.peak)
    assert page.locator(".plot path.c0").evaluate("(path) => path.getBBox().y") == 0
    page.locator(".plot").hover(position={"x": 1, "y": 50})
    assert "forward, layers.0." in page.locator(".reading").inner_text()


def test_the_costliest_collective_opens_to_its_cause(show):
    first = show(planned()).locator(".costly").first
    first.locator("summary").click()
    assert "4 KiB in 4 calls" in first.inner_text()
    assert "'*.down.weight'" in first.locator("pre").inner_text()


def test_names_stay_text(show):
    page = show(planned(stack(opaque=(1,), name=HOSTILE, stem=HOSTILE), train=True))
    open_everything(page)
    assert page.locator("h1").inner_text() == HOSTILE
    assert page.title().startswith(HOSTILE)
    assert page.locator(".layer .name").first.inner_text() == f"{HOSTILE}.0"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def test_a_huge_mesh_fits_a_phone(show):
    page = show(planned(stack(stem="long" * 30), "dp=4096,tp=256", train=True), width=360)
    open_everything(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".devices").first.locator("td").last.inner_text() == "1048575"


def test_a_point_of_a_search_opens_its_candidate(show):
    pytest.importorskip("highspy")
    found = search.search(Estimator(stack(name=HOSTILE)), H100, 2)
    page = show(search.html_report(found, command=lambda each: ["plan", HOSTILE]), width=400)
    assert page.locator("h1").inner_text() == HOSTILE
    assert page.locator("a.dot").count() == len(found.candidates) > 1
    assert page.locator(".breakdown:visible").count() == 0
    page.locator("a.dot.best").click()
    assert "onerror" in page.locator(".breakdown:visible .command").inner_text()
    assert str(found.best.mesh) in page.locator(".candidate.open tr").first.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_the_timeline_has_a_lane_for_each_stage_and_stream(show):
    estimator, settings = Estimator(Stack()), (H100, Mesh(pp=2, dp=2, tp=2), TENSOR, Job(batch=8))
    estimate = estimator.estimate(*settings)
    page = show(report.html_report(estimate, estimator.plan(*settings), layout=HOSTILE), width=360)
    assert page.locator("header code").last.inner_text() == HOSTILE
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#time .plot").count() == len({event[:2] for event in estimate.events()})
    readings = []
    for lane in page.locator(".plot.compute").all():
        lane.hover(position={"x": 1, "y": 5})
        readings.append(page.locator(".reading").inner_text())
    assert readings[0].endswith("forward, micro-batch 0") and readings[1] == "idle"
