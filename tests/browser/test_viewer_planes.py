"""Reformats, crosshairs, flips, measurements and marks, on objects of known position and size."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from readerstudy.models import Read
from tests.browser.viewer import get_stored_answers

ORIENTATION_LABELS = {"Axial": "RLAP", "Coronal": "RLSI", "Sagittal": "APSI"}
# LPS coordinates: left, anterior and superior of the origin.
SPHERE_CENTER_MM = np.array([24, -18, 15])
RADIUS_MM = 15
STORAGE_GEOMETRIES = {
    "axial, reversed": ("CT", np.diag([-1.0, -1.5, -2.0]), (60, 80, 120)),
    "axial, tilted": ("CT", np.array([[1.0, 0, 0], [0, 1, 0.8], [0, 0, 2]]), (60, 120, 120)),
    "sagittal MR": ("MR", np.array([[0, 0, 2.0], [1, 0, 0], [0, -1, 0]]), (60, 120, 120)),
}


def make_sphere_volume(modality, axis_vectors, shape):
    """Return (voxels, affine, modality) for an off-centre 80 HU sphere in a 5 HU volume centred on the origin."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([axis_vectors, -axis_vectors @ (np.array(shape[::-1]) - 1) / 2])
    points = np.moveaxis(np.indices(shape)[::-1], 0, -1) @ axis_vectors.T + affine[:3, 3]
    return np.where(np.linalg.norm(points - SPHERE_CENTER_MM, axis=-1) < RADIUS_MM, 80, 5), affine, modality


def measure_sphere(viewer):
    """Return the sphere's centre and diameter in page pixels, and the orientation labels of its two nearest edges."""
    pane_box, edge_labels = viewer.pane.bounding_box(), viewer.get_orientation_labels()
    left, top, width, height = viewer.measure_bright_box()
    rows, columns = np.nonzero(viewer.capture_screenshot() > 127)
    assert height == pytest.approx(width, rel=0.1)
    assert abs(np.corrcoef(rows, columns)[0, 1]) < 0.03, "rows and columns are correlated: the sphere is sheared"
    x, y = left + width / 2, top + height / 2
    nearest_labels = {
        edge_labels["right" if x > pane_box["width"] / 2 else "left"],
        edge_labels["bottom" if y > pane_box["height"] / 2 else "top"],
    }
    return np.array([pane_box["x"] + x, pane_box["y"] + y]), width, nearest_labels


def parse_caption_numbers(caption):
    return [float(number) for number in re.findall(r"-?\d+\.\d", caption.inner_text())]


@pytest.mark.parametrize("geometry_name", STORAGE_GEOMETRIES)
def test_all_planes_show_a_sphere_undistorted_and_oriented_and_scroll_consistently(show_volume, geometry_name):
    viewer = show_volume(*make_sphere_volume(*STORAGE_GEOMETRIES[geometry_name]))
    # Scroll from the middle slice to the sphere: superior, or towards the patient's left for the sagittal stack.
    viewer.press_keys("PageUp", *["PageUp" if "MR" in geometry_name else "ArrowUp"])
    viewer.press_keys("x")
    viewer.page.mouse.click(*measure_sphere(viewer)[0])
    panes = [viewer.get_pane_viewer(index) for index in range(3)]
    for pane in panes:
        expect(pane.get_label("plane")).to_be_visible()
    planes = {pane.get_label("plane").inner_text().split()[0]: pane for pane in panes}
    viewer.page.mouse.click(*measure_sphere(panes[1])[0])
    for name, pane in planes.items():
        assert "".join(pane.get_orientation_labels().values()) == ORIENTATION_LABELS[name]
        centre, diameter, nearest_labels = measure_sphere(pane)
        assert nearest_labels == set(ORIENTATION_LABELS[name]) & set("LAS")
        for side in (-0.5, 0.5):
            viewer.page.mouse.move(centre[0], centre[1] + side * diameter)
            viewer.press_keys("q")
        assert parse_caption_numbers(pane.pane.locator(".caption")) == [pytest.approx(2 * RADIUS_MM, abs=2)]
        viewer.press_keys("z")

    # Scrolling up moves each crosshair in the same patient direction in acquired and reformatted planes.
    for scrolled_plane, observed_plane, side in [
        ("Axial", "Coronal", "S"),
        ("Coronal", "Axial", "P"),
        ("Sagittal", "Axial", "L"),
    ]:
        crosshair = planes[observed_plane].pane.locator(".crosshair")
        initial_box = crosshair.bounding_box()
        planes[scrolled_plane].pane.hover()
        viewer.press_keys("ArrowUp")
        viewer.capture_screenshot()
        dx, dy = (crosshair.bounding_box()[axis] - initial_box[axis] for axis in "xy")
        horizontal_edge = "right" if dx > 0 else "left"
        vertical_edge = "bottom" if dy > 0 else "top"
        edge = horizontal_edge if abs(dx) > abs(dy) else vertical_edge
        assert planes[observed_plane].get_orientation_labels()[edge] == side

    viewer.pane.hover()
    nearest_labels = measure_sphere(viewer)[2]
    for keys in (["Shift+H", "ArrowDown"], ["Shift+V"]):
        edge_labels = viewer.get_orientation_labels()
        viewer.press_keys(*keys)
        assert measure_sphere(viewer)[2] == nearest_labels
        assert viewer.get_orientation_labels() != edge_labels


def test_a_region_reports_the_mean_sd_and_area_of_its_voxels(show_volume):
    voxels = np.random.default_rng(0).normal(40, 10, (3, 50, 100)).round()
    viewer = show_volume(voxels, np.diag([1.0, 2.0, 5.0, 1.0]))
    viewer.page.get_by_role("button", name="Region").click()
    viewer.page.mouse.click(*viewer.get_page_position(0.9, 0.9))
    viewer.drag_mouse(viewer.get_page_position(0.2, 0.2), viewer.get_page_position(0.6, 0.4))
    y, x = (np.indices((50, 100)) + 0.5) * [[[2]], [[1]]]

    def compute_expected_statistics(centre_x, centre_y, radius_x, radius_y):
        region_voxels = voxels[1][np.hypot((x - centre_x) / radius_x, (y - centre_y) / radius_y) <= 1]
        return pytest.approx([region_voxels.mean(), region_voxels.std(ddof=1), np.pi * radius_x * radius_y], rel=0.01)

    caption = viewer.pane.locator(".caption")
    assert parse_caption_numbers(caption) == compute_expected_statistics(40, 30, 20, 10)
    viewer.drag_mouse(viewer.get_page_position(0.4, 0.3), viewer.get_page_position(0.5, 0.6))
    viewer.drag_mouse(viewer.get_page_position(0.7, 0.7), viewer.get_page_position(0.9, 0.9))
    viewer.press_keys("Shift+H", "+")
    assert parse_caption_numbers(caption) == compute_expected_statistics(60, 70, 30, 20)
    viewer.press_keys("ArrowUp")
    expect(caption).to_have_count(0)
    viewer.press_keys("ArrowDown")
    caption.get_by_role("button").click()
    expect(caption).to_have_count(0)


def test_a_mark_is_saved_at_its_voxel_from_any_plane_or_flip_and_persists_after_a_reload(show_volume):
    voxels = np.zeros((9, 40, 40))
    voxels[4, 20, 30] = voxels[7, 17, 8] = 80
    tilted_affine = np.array([[4.0, 0, 0, 0], [0, 4, 4, 0], [0, 0, 8, 0], [0, 0, 0, 1]])
    viewer = show_volume(voxels, tilted_affine)
    pane_box = viewer.pane.bounding_box()
    viewer.page.get_by_role("button", name="Mark", exact=True).click()
    viewer.press_keys("Shift+H")
    left, top, width, height = viewer.measure_bright_box()
    viewer.page.mouse.click(pane_box["x"] + left + width / 2, pane_box["y"] + top + height / 2)
    viewer.press_keys("2", "v")
    expect(viewer.get_label("plane")).to_have_text("Coronal reformat")
    # With the tilt, both voxels are in the middle coronal slice. The second is superior, on the patient's right.
    rows, columns = np.nonzero(viewer.capture_screenshot()[:, : int(pane_box["width"] / 2)] > 127)
    viewer.page.mouse.click(pane_box["x"] + columns.mean(), pane_box["y"] + rows.mean())
    viewer.press_keys("ArrowDown", "ArrowDown", "Enter")
    viewer.wait_until_saved()
    read = Read.objects.exclude(last_seen_at=None).get()
    marks = [
        (stored_mark["item"], *(round(stored_mark[axis]) for axis in ("slice", "row", "column")))
        for stored_mark in get_stored_answers(read)["marks"]
    ]
    assert marks == [("iph", 4, 20, 30), ("sdh", 7, 17, 8)]
    assert viewer.get_checked_scores() == {}

    viewer.page.reload()
    viewer.wait_for_image()
    viewer.page.locator("[data-item=sdh] .mark-count").click()
    expect(viewer.get_label("slice")).to_have_text("Slice 8 / 9")
    expect(viewer.pane.locator(".caption")).to_contain_text("Subdural")
    viewer.press_keys("z")
    viewer.wait_until_saved()
    assert [mark["item"] for mark in get_stored_answers(read)["marks"]] == ["iph"]
