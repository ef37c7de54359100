"""Four templates, each from import to tables, with known answers."""

import numpy as np
import pytest
from playwright.sync_api import expect

from imaging.volume import Volume
from tests.browser.study_driver import StudyDriver, click_by_role, download_file, open_tab, parse_csv_rows

pytestmark = pytest.mark.slow

SHAPE, SPACING_MM = (9, 49, 49), (5, 4, 4)
BODY_HU, LESION_HU = 40, 200
# A lesion is at the centre of its slice, which is where the keyboard's ring is.
LESION_SLICES = {"a": 6, "b": 2, "c": None, "d": None}


def make_scan(case, *, body_hu=BODY_HU, noise_hu=5):
    """Return an elliptic cylinder with the lesion of `case`, if any. Equal arguments give equal noise."""
    z, y, x = np.indices(SHAPE) - np.array([0, 24, 24])[:, None, None, None]
    voxels = np.random.default_rng([ord(case), noise_hu]).normal(body_hu, noise_hu, SHAPE)
    voxels[(z == LESION_SLICES[case]) & (np.hypot(x, y) < 3)] = LESION_HU
    voxels[np.hypot(x / 22, y / (15 + ord(case) % 4)) > 1] = -1000
    return Volume(voxels.round().astype(np.int16), np.diag([*SPACING_MM[::-1], 1]), "CT")


@pytest.fixture
def driver(create_page, log_in, transactional_db, tmp_path):
    return StudyDriver(lambda user: log_in(create_page(), user), tmp_path)


def test_a_low_dose_study_compares_denoised_with_full_dose(driver):
    noise_by_arm = {"low_dose": 30, "denoised": 15, "full_dose": 10}
    scores = {"low_dose": [1, 2, 2], "denoised": [4, 4, 3], "full_dose": [4, 4, 4]}
    driver.create_study("Low-dose abdominal CT")
    driver.save_design()
    driver.import_scans(
        {f"{case}/{arm}": make_scan(case, noise_hu=noise) for case in "abc" for arm, noise in noise_by_arm.items()}
    )
    driver.launch()

    def answer_read(viewer, reader_number, case, arm):
        expect(viewer.get_label("window")).to_have_text("W 400 L 40")
        score = scores[arm]["abc".index(case)]
        viewer.press_keys(str(score + reader_number - 1), *str(score) * 4, "y" if score > 2 else "n")

    driver.complete_sessions(answer_read)
    results = driver.fetch_results()
    assert results["mrmc_mean_score", "overall_quality", "full_dose", "mean_score"] == pytest.approx(4.5)
    difference = results["mrmc_mean_score", "overall_quality", "denoised-full_dose", "mean_score_difference"]
    assert difference == pytest.approx(-1 / 3)
    assert [results["mrmc_mean_score", "acceptable", arm, "mean_score"] for arm in scores] == [0, 1, 1]
    # The margin of 0.5 points does not apply to an item with another scale.
    p_values = [
        results["mrmc_mean_score", item, "denoised-full_dose", "p_noninferiority"]
        for item in ("sharpness", "artifacts")
    ]
    assert np.isnan(p_values).tolist() == [False, True]
    assert results["measures", "rmse", "denoised", "mean"] == pytest.approx(np.hypot(15, 10), rel=0.03)
    assert ("measures", "rmse", "full_dose", "mean") not in results


def test_a_detection_study_scores_marks_on_either_series(driver):
    # (slice, rating) of each mark. In the standard arm, the marks in b and c are false.
    marks = {("a", "standard"): (6, 3), ("b", "standard"): (5, 3), ("c", "standard"): (4, 2)}
    marks |= {("a", "new"): (6, 5), ("b", "new"): (2, 4)}
    driver.create_study("Lesion detection")
    driver.page.get_by_text("Windows, and several series per arm").click()
    click_by_role(driver.page, "Add a series type")
    for index, name in enumerate(["Venous", "Arterial"]):
        driver.page.locator(f"[name=series_types-{index}-name]").fill(name)
    driver.save_design()
    driver.import_scans(
        {
            f"{case}/{arm}/{phase}": make_scan(case, noise_hu=noise + len(phase))
            for case in LESION_SLICES
            for arm, noise in {"standard": 20, "new": 5}.items()
            for phase in ("venous", "arterial")
        }
    )
    driver.upload_case_table("case,Clinical history\na,Colon cancer\nb,Pain\nc,Pain\nd,Pain")
    open_tab(driver.page, "Overview")
    expect(driver.page.locator(".steps")).to_contain_text("Standard: 4 of 4. New: 4 of 4. Give the lesions 0 of 4")
    click_by_role(driver.page, "Give the lesions", "link")
    driver.choose_table("Table of lesions", "case,column,row,slice,radius\na,24,24,6,8\nb,24,24,2,8\nc,,,,\nd,,,,")
    click_by_role(driver.page, "Upload")
    driver.launch()

    def answer_read(viewer, reader_number, case, arm):
        if (case, arm) not in marks:
            return viewer.press_keys("n", "4")
        slice_index, rating = marks[case, arm]
        if not viewer.page.locator(".ring:visible").count():
            viewer.press_keys("h")
        if reader_number == 2:
            viewer.press_keys("Shift+S")
        viewer.press_keys(*["ArrowUp" if slice_index > 4 else "ArrowDown"] * abs(slice_index - 4), "m", str(rating))
        expect(viewer.page.locator(".shapes .lesion")).to_have_count(2)
        viewer.press_keys("Enter", "4")

    driver.complete_sessions(answer_read)
    results = driver.fetch_results()
    expect(driver.page.get_by_text("The primary endpoint is wAFROC area")).to_be_visible()
    assert [results["mrmc_wafroc", "marks", arm, "auc"] for arm in ("standard", "new")] == [0.625, 1]
    assert results["mrmc", "lesions", "standard", "auc"] == 1
    assert results["mrmc_false_marks", "marks", "standard", "false_marks"] == 0.5
    open_tab(driver.page, "Records")
    rows = parse_csv_rows(download_file(driver.page, "marks.csv"))
    assert {(row["reader"], row["series"]) for row in rows if row["rating"]} == {("R1", "Venous"), ("R2", "Arterial")}


@pytest.mark.extended
def test_an_aided_study_compares_the_locked_reads_with_the_aided_ones(driver):
    scores = {"unaided": {"a": 5, "b": 2, "c": 3, "d": 1}, "aided": {"a": 5, "b": 4, "c": 3, "d": 1}}
    driver.create_study("AI-aided reading")
    driver.save_design()
    driver.import_scans({f"{case}/unaided": make_scan(case) for case in LESION_SLICES})
    open_tab(driver.page, "Overview")
    click_by_role(driver.page, "Upload the overlays", "link")
    driver.choose_table(
        "Scores and boxes",
        "case,score,column_min,column_max,row_min,row_max,slice_min,slice_max\n"
        "a,0.9,21,27,21,27,6,6\nb,0.8,21,27,21,27,2,2\nc,0.1,,,,,,\nd,0.1,,,,,,",
    )
    click_by_role(driver.page, "Upload")
    driver.upload_case_table("case,nodule\na,1\nb,1\nc,0\nd,0")
    driver.launch()

    def answer_read(viewer, reader_number, case, arm):
        expect(viewer.page.locator("#aid")).to_be_visible(visible=arm == "aided")
        if arm == "aided" and LESION_SLICES[case]:
            viewer.press_keys("Shift+G")
            expect(viewer.get_label("slice")).to_have_text(f"Slice {LESION_SLICES[case] + 1} / 9")
            expect(viewer.pane.locator(".aid rect")).to_have_count(1)
        viewer.press_keys(str(scores[arm][case]))

    driver.complete_sessions(answer_read)
    results = driver.fetch_results()
    assert [results["mrmc", "nodule", arm, "auc"] for arm in scores] == [0.75, 1]
    assert [results["decision_changes", "nodule", "aided-unaided", name] for name in ("better", "worse")] == [2, 0]


@pytest.mark.extended
@pytest.mark.parametrize("arm_count", [4, 5])
def test_a_ranking_by_displayed_value_gives_each_arm_its_rank(driver, arm_count):
    arms = ["fbp", "hybrid", "mbir", "dlr", "dlr_high"][:arm_count]
    driver.create_study("Ranking of reconstructions")
    if arm_count == 5:
        click_by_role(driver.page, "Add an arm")
        driver.page.locator("[name=arms-4-key]").fill("dlr_high")
        driver.page.locator("[name=arms-4-name]").fill("Deep learning, high")
        driver.page.locator("[name=arms-4-side_by_side]").check()
    driver.save_design()
    driver.import_scans(
        {
            f"{case}/{arm}": make_scan(case, body_hu=BODY_HU + 20 * index, noise_hu=1)
            for case in "abc"
            for index, arm in enumerate(arms)
        }
    )
    driver.launch()

    def answer_read(viewer, reader_number, case, arm):
        """Rank the brightest image first, from the readouts alone."""
        if not viewer.page.locator(".ring:visible").count():
            viewer.press_keys("h")
        labels = viewer.page.locator(".pane:visible .value-label")
        expect(labels).to_contain_text(["HU"] * arm_count)
        values = np.array([int(text.split()[0]) for text in labels.all_inner_texts()])
        viewer.press_keys(*map(str, np.argsort(-values) + 1))

    driver.complete_sessions(answer_read)
    results = driver.fetch_results()
    mean_ranks = [results["mrmc_mean_rank", "overall_rank", arm, "mean_rank"] for arm in arms]
    assert mean_ranks == list(range(arm_count, 0, -1))
    assert results["candidates", "overall_rank", "dlr-fbp", "mean_rank_difference"] == -3
