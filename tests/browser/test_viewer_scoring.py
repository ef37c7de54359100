import pytest
from playwright.sync_api import expect

from tests.browser.viewer import find_accessibility_violations, get_stored_answers
from tests.factories import create_study_fixture, get_session, make_head_volume

SCORES = [1, 2, 3, 4, 5, 1, 2, 3, 4, 5, 1, 2]


@pytest.mark.firefox_in_ci
def test_a_session_is_scored_and_closed_by_keyboard_without_loading_a_page_per_case(viewer, reads):
    pages_loaded = []
    viewer.page.on("load", lambda page: pages_loaded.append(page.url))
    for index, read in enumerate(reads):
        expect(viewer.page.locator("h1")).to_have_text(f"Case {index + 1} of 3")
        assert viewer.get_checked_scores() == {}
        entered_scores = viewer.score_all_items(SCORES[index:] + SCORES[:index])
        assert get_stored_answers(read) == entered_scores
        assert pages_loaded == []
        assert viewer.go_to_next_case() == (read != reads[-1])
    assert find_accessibility_violations(viewer.page) == []
    viewer.page.locator("#close-session").press("Enter")
    expect(viewer.page.get_by_text("Session 1 is closed. Thank you.")).to_be_visible()
    expect(viewer.page.get_by_text("session 2 opens on")).to_be_visible()
    assert find_accessibility_violations(viewer.page) == []
    for url in (viewer.page.url.split("studies/")[0], f"/reads/{reads[0].id}/"):
        viewer.page.goto(url)
        assert find_accessibility_violations(viewer.page) == []


def test_unintended_keys_change_no_answer_and_an_amendment_is_a_new_version(viewer, reads):
    entered_scores = viewer.score_all_items(SCORES)
    keys = list(entered_scores)
    viewer.press_keys("5", "4", "Delete", "n")
    viewer.items.nth(1).get_by_role("radio").nth(1).focus()
    viewer.press_keys("ArrowDown", "ArrowUp", "ArrowUp", "ArrowRight", "Space", "9", "0", "y")
    viewer.wait_until_saved()
    assert viewer.get_checked_scores() == get_stored_answers(reads[0]) == entered_scores
    assert reads[0].answers.count() == 12

    viewer.press_keys("ArrowLeft", "4", "4")
    viewer.items.first.get_by_role("radio").last.click()
    viewer.wait_until_saved()
    viewer.page.reload()
    assert viewer.wait_for_image().get_checked_scores() == {**entered_scores, keys[1]: 4, keys[0]: 5}
    assert reads[0].answers.count() == 14
    expect(viewer.current_item).to_have_count(0)


def test_other_keyboard_layouts_map_keys_by_character_and_non_latin_ones_by_key_code(viewer):
    first_key, second_key, *_ = viewer.get_item_keys()
    viewer.dispatch_keydown("+", "Digit1")  # Czech
    viewer.dispatch_keydown("ы", "KeyS")  # Russian
    viewer.dispatch_keydown("۴", "Digit4")  # Persian
    viewer.dispatch_keydown("2", "Numpad2")
    expect(viewer.get_label("zoom")).to_have_text("Zoom 120%")
    expect(viewer.get_label("window")).to_have_text("W 215 L 75")
    assert viewer.get_checked_scores() == {first_key: 4, second_key: 2}


def test_a_high_contrast_theme_preserves_the_highlight_of_the_current_item_and_the_selected_answer(viewer):
    viewer.press_keys("3")
    highlighted_elements = viewer.page.locator("#items [aria-current], #items :checked + span")
    background_colors_script = "nodes => nodes.map(node => getComputedStyle(node).backgroundColor)"
    original_colors = highlighted_elements.evaluate_all(background_colors_script)
    viewer.page.emulate_media(forced_colors="active")
    assert len(original_colors) == 2
    assert highlighted_elements.evaluate_all(background_colors_script) == original_colors


def test_a_partly_scored_case_requires_confirmation_to_leave_and_resumes_at_the_first_unanswered_item(viewer):
    keys = viewer.get_item_keys()
    for _ in range(3):
        viewer.page.keyboard.down("3")  # Key auto-repeat scores only one item.
    viewer.press_keys("ArrowRight", "4", "Enter")
    expect(viewer.messages).to_contain_text("10 unanswered items")
    viewer.go_to_next_case()
    viewer.page.go_back()
    expect(viewer.page.locator("h1")).to_have_text("Case 1 of 3")
    assert viewer.wait_for_image().get_checked_scores() == {keys[0]: 3, keys[2]: 4}
    expect(viewer.current_item).to_have_attribute("data-item", keys[1])


@pytest.mark.parametrize(
    ("width", "height", "min_image_size"), [(1366, 650, 600), (1280, 585, 540), (1536, 1950, 1350)]
)
def test_all_items_and_the_current_scale_fit_with_the_image_on_a_laptop_and_a_portrait_monitor(
    open_read, reads, create_page, width, height, min_image_size
):
    viewer = open_read(reads[0], create_page(viewport={"width": width, "height": height})).wait_for_image()
    image_box = viewer.pane.bounding_box()
    assert min(image_box["width"], image_box["height"]) >= min_image_size
    assert viewer.items.count() == 12
    for selector in ("html", "#items"):
        assert viewer.page.locator(selector).evaluate(
            "box => box.scrollHeight <= box.clientHeight && box.scrollWidth <= box.clientWidth"
        )
    for item in viewer.fetch_read_payload()["items"]:
        expect(viewer.current_item).to_contain_text(item["label"])
        item_box = viewer.current_item.bounding_box()
        assert (
            item_box["x"] >= image_box["x"] + image_box["width"]
            or item_box["y"] >= image_box["y"] + image_box["height"]
        )
        labels = viewer.current_item.locator(".choices small")
        if not labels.count():
            labels = viewer.page.locator(".heading", has_text=item["group"]).locator("small")
        expect(labels).to_have_text([choice["label"] for choice in item["choices"]])
        expect(labels.last).to_be_in_viewport(ratio=1)
        viewer.press_keys("ArrowRight")


def test_dialogs_block_scoring_and_pass_axe_and_study_text_is_escaped(open_read, transactional_db):
    markup = "</script><b>bold</b> & co"
    study_fixture = create_study_fixture(
        case_count=1, reader_count=1, volume=make_head_volume, name=markup, instructions=markup
    )
    study_fixture.study.items.update(label=markup, scale=[markup] * 5)
    viewer = open_read(get_session(study_fixture.reader).reads.get()).wait_for_image()
    expect(viewer.current_item).to_contain_text(markup)
    expect(viewer.page.locator("#study")).to_contain_text(markup)
    viewer.press_keys("3", "h", "m", "1", "x")
    expect(viewer.pane.locator(".caption")).to_contain_text(markup)
    assert find_accessibility_violations(viewer.page) == []
    for key, expected_text in [("?", "Next case"), ("b", markup), ("u", "Why not?"), ("m", markup)]:
        viewer.press_keys(key, "0")
        expect(viewer.page.get_by_role("dialog")).to_contain_text(expected_text)
        assert find_accessibility_violations(viewer.page) == []
        viewer.press_keys(*([] if key == "m" else ["4"]), "Escape")
    viewer.press_keys("5")
    assert list(viewer.get_checked_scores().values()) == [3, 5]
    expect(viewer.page.get_by_text("bold", exact=True)).to_have_count(0)
