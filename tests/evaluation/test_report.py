import os
import shutil

import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

import raytrain
from tests.support import reviews

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = [
        "--headless",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-first-run",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost",
    ]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    for flag in flags:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def column(table, number):
    return [
        cell.get_attribute("textContent")
        for cell in table.find_elements(By.CSS_SELECTOR, f"td:nth-child({number})")
    ]


def test_a_page_about_runs_says_what_evaluate_says_and_keeps_text_as_text(browser, tmp_path):
    rows = (
        reviews("films", 3000)
        .to_pandas()
        .assign(aspects=lambda r: [[{"aspect": HOSTILE, "sentiment": 1}]] * len(r))
    )
    data = raytrain.prepare(rows, tmp_path / "data")
    runs = [
        raytrain.train(m, data, tmp_path / name, settings={"epochs": 5})
        for m, name in (("aae-rs", HOSTILE), ("rb-jtf", "b"))
    ]
    browser.get(f"file://{raytrain.report(runs, tmp_path / 'page.html')}")
    comparison, *_, aspects = browser.find_elements(By.TAG_NAME, "table")
    assert column(comparison, 1)[:2] == [HOSTILE, "b"] and column(aspects, 1) == [HOSTILE]
    for run, rmse, against in zip(runs, column(comparison, 2), column(comparison, 4), strict=False):
        found = raytrain.evaluate(run, ranking_users=0).overall
        assert (rmse, against) == (found.rmse.text(), found.baselines["biases"].difference.judged())
    captions = [caption.text for caption in browser.find_elements(By.TAG_NAME, "figcaption")]
    assert "Error by user activity" in captions
    assert any(text.startswith("Adversarial loss") for text in captions)
    assert browser.title == "raytrain report" and not browser.find_elements(By.TAG_NAME, "img")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_a_page_about_a_sweep_plots_each_setting_and_sorts_its_trials(browser, films, tmp_path):
    config = {
        "models": ["mf"],
        "search": "one-at-a-time",
        "space": {"rank": [2, 10], "bayesian": [True, False]},
    }
    sweep = raytrain.tune(config, films, tmp_path / "sweep")
    browser.get(f"file://{raytrain.report(sweep, tmp_path / 'page.html')}")
    figures = browser.find_elements(By.TAG_NAME, "figure")
    assert [len(figure.find_elements(By.TAG_NAME, "circle")) for figure in figures] == [3, 2]
    table = browser.find_element(By.TAG_NAME, "table")
    headings = table.find_elements(By.TAG_NAME, "button")
    rank = [heading.text for heading in headings].index("rank")
    expected = [
        str(value)
        for value in sorted(pd.read_parquet(tmp_path / "sweep" / "trials.parquet")["rank"])
    ]
    for order in (expected, expected[::-1]):
        headings[rank].click()
        assert column(table, rank + 1) == order
    assert (
        f"rank: {raytrain.load(sweep.best).config.rank}"
        in browser.find_element(By.TAG_NAME, "pre").text
    )
