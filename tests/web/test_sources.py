"""Sources over HTTP and on the page."""

import pytest
from playwright.sync_api import expect

from tests.study.problems import learning, read, run
from tests.study.test_sources import noisy
from tests.web.pages import dialog, press, showing
from tests.web.servers import serving

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def test_a_simulator_takes_part_over_http_and_names_no_file(path, tmp_path):
    run(learning(storage=path), 1)
    (table := tmp_path / "t.csv").write_text("x,f\n0,0\n")
    with serving(path) as client:
        wanted = client.get("/api/queries", params={"source": "sim"}).json()
        added = client.post(
            "/api/add", json={"source": "sim", "rows": [each | read(each) for each in wanted]}
        )
        assert added.json() == {"source": "sim", "added": len(wanted), "warnings": []}
        assert client.get("/api/status").json()["sources"]["sim"]["rows"] == len(wanted) > 0
        assert client.post("/api/add", json={"source": "sim", "rows": str(table)}).status_code == 400
        assert "names a file" in client.post("/api/amend", json={"sources": {"sim": str(table)}}).text
        assert client.post("/api/ask", json={}).status_code == 200


def test_the_page_says_which_source_is_wrong(page, path):
    study = learning(storage=path, sources={"<b>right": read, "mirrored": lambda params: {"f": -params["x"]}})
    run(study, 14, noisy())
    study.ask()
    study.undo()
    with showing(page, path):
        articles = page.locator("#sources article")
        expect(articles.first).to_contain_text("<b>right")
        expect(articles.first).not_to_contain_text("found wrong")
        expect(articles.last).to_contain_text("found wrong")
        press(page, "Undo…")
        expect(dialog(page)).to_contain_text("Read trial 13")
