from dataclasses import replace

import pytest

from analysis.phantom.checks import check_phantom
from analysis.phantom.limits import ACR_LIMITS, load_limits, select_limits
from analysis.report.phantom_tables import describe_outcome, format_measurement
from readerstudy.common.errors import InputError
from readerstudy.core import home

HEADER = "check,protocol,kvp_min,kvp_max,min,max,minor_max\n"


@pytest.fixture
def limits_loader(tmp_path):
    def load_limits_text(text):
        (tmp_path / "limits.csv").write_text(text, encoding="utf-8")
        return load_limits(tmp_path / "limits.csv")

    return load_limits_text


@pytest.mark.parametrize(
    ("protocol", "check", "value", "verdict"),
    [
        ("adult-head", "water", -7, "pass"),
        ("adult-head", "water", 7.01, "fail"),
        ("adult-head", "bone", 1018.7, "fail"),
        ("adult-head", "uniformity", 5, "pass"),
        ("adult-head", "uniformity", 7, "minor"),
        ("adult-head", "uniformity", 7.01, "fail"),
        ("adult-head", "cnr", 0.99, "fail"),
        ("paediatric-head", "cnr", 0.7, "pass"),
        ("paediatric-abdomen", "cnr", 0.39, "fail"),
        ("adult-abdomen", "resolution", 6, "pass"),
        ("chest-hr", "resolution", 7, "fail"),
    ],
)
def test_the_acr_limits_are_inclusive(protocol, check, value, verdict):
    assert select_limits(ACR_LIMITS, protocol, 120)[check].get_verdict(value) == verdict


@pytest.mark.parametrize("fields", [{"KVP": 100.0}, {"KVP": 140.0}, {}])
def test_outside_120_to_130_kvp_water_is_the_only_material_evaluated(phantom_factory, fields):
    verdicts = check_phantom(replace(phantom_factory(), fields=fields)).result["verdicts"]

    assert {check for check, verdict in verdicts.items() if verdict != "not_applicable"} == {
        *("water", "cnr", "uniformity", "artifacts")
    }


@pytest.mark.parametrize("fields", [{"KVP": 100.0}, {}])
def test_a_scan_with_unevaluated_checks_is_incomplete_unless_another_check_fails(phantom_factory, fields):
    result = check_phantom(replace(phantom_factory(), fields=fields)).result

    assert (result["overall"], result["not_judged"]) == ("incomplete", ["air", "bone", "polyethylene", "acrylic"])
    assert "Not judged: Air, Bone, Polyethylene, Acrylic" in describe_outcome(result)
    assert check_phantom(replace(phantom_factory(offset_hu=9), fields=fields)).result["overall"] == "fail"


def test_the_kvp_argument_is_a_fallback_and_never_overrides_the_header(phantom_factory):
    assert check_phantom(replace(phantom_factory(), fields={}), kvp=130).result["verdicts"]["bone"] == "pass"
    with pytest.raises(InputError, match="records 120 kVp, not the 100 given"):
        check_phantom(phantom_factory(), kvp=100)


def test_a_site_row_replaces_adds_or_removes_a_limit_only_where_it_applies(limits_loader):
    limits = limits_loader(
        HEADER + "water,,,,-3,3,\nwater,chest-hr,,,-9,9,\nbone,,100,100,920,1050,\ncnr,adult-head,,,,,\n"
    )

    head_limits, chest_limits = select_limits(limits, "adult-head", 100), select_limits(limits, "chest-hr", 120)
    assert (head_limits["water"].max, chest_limits["water"].max) == (3, 9)
    assert (head_limits["bone"].min, chest_limits["bone"].min) == (920, 850)
    assert head_limits["cnr"].get_verdict(0.1) == "not_applicable"


def test_limits_exported_from_a_spreadsheet_parse_identically(limits_loader):
    exported_limits = limits_loader(
        "\ufeffOur limits\n\nCheck;Protocol;Min;Max\n Slice thickness ;Adult head;2,25;2,75\n"
    )

    assert exported_limits == limits_loader("check,protocol,min,max\nslice_thickness,adult-head,2.25,2.75\n")


def test_the_file_in_the_home_directory_is_the_default(tmp_path, monkeypatch):
    monkeypatch.setattr(home, "HOME", tmp_path)
    assert load_limits() == ACR_LIMITS

    (tmp_path / "acr_limits.csv").write_text("check,min,max\nnoise,,6\n")

    assert select_limits(load_limits(), "adult-head", None)["noise"].max == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "teflon,,,,1,2,", "row 2: the check “teflon”"),
        (HEADER + "cnr,knee,,,1,,", "row 2: the protocol “knee”"),
        (HEADER + "air,,,,-970,-1005,", "row 2: min is above max"),
        (HEADER + "cnr,,,,one,,", "row 2: min “one” is not a number"),
        (HEADER + "bone,,80,100,1,2,\nbone,,100,120,1,2,", "row 3: row 2 already sets bone"),
        ("check,kvp,min,max\nbone,100,1,2", "column “kvp” is not one of"),
    ],
)
def test_an_invalid_row_is_reported_with_its_cause(limits_loader, text, message):
    with pytest.raises(InputError, match=message):
        limits_loader(text)


def test_a_value_is_never_rounded_across_its_limit():
    assert format_measurement("cnr", 0.9981, select_limits(ACR_LIMITS, "adult-head", 120)["cnr"]) == "0.998"
