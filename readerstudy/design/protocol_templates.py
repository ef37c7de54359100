"""Built-in protocols for new studies."""

from typing import Any

LOW_TO_HIGH_SCALE = ["very low", "low", "moderate", "high", "very high"]
PRESENCE_SCALE = ["definitely absent", "probably absent", "uncertain", "probably present", "definitely present"]
PREFERENCE_SCALE = ["left much better", "left better", "no difference", "right better", "right much better"]

QUALITY_ITEMS = [
    {"key": key, "label": label, "role": "quality", "scale": scale}
    for key, label, scale in [
        ("overall_quality", "Overall quality", ["poor", "fair", "acceptable", "good", "excellent"]),
        ("sharpness", "Sharpness", LOW_TO_HIGH_SCALE),
        ("motion_artifacts", "Motion artifacts", ["severe", "significant", "moderate", "minimal", "no artifacts"]),
        ("diagnostic_confidence", "Diagnostic confidence", LOW_TO_HIGH_SCALE),
    ]
]
OVERALL_QUALITY_ITEM, SHARPNESS_ITEM, _, CONFIDENCE_ITEM = QUALITY_ITEMS
LESION_ITEMS = [
    {"key": key, "label": label, "role": "lesion", "scale": PRESENCE_SCALE}
    for key, label in [
        ("edh", "Epidural hematoma"),
        ("iph", "Intraparenchymal hematoma"),
        ("sdh", "Subdural hematoma"),
        ("sah", "Subarachnoid hemorrhage"),
        ("ivh", "Intraventricular hemorrhage"),
        ("pneumocephalus", "Pneumocephalus"),
        ("mass_effect", "Mass effect"),
        ("hydrocephalus", "Hydrocephalus"),
    ]
]
PREFERENCE_ITEM = {"key": "preference", "label": "Which is better?", "role": "preference", "scale": PREFERENCE_SCALE}

MOTION_ARM = {"key": "motion", "name": "Motion", "role": "original"}
ORIGINAL_ARM = {"key": "original", "name": "Original", "role": "original"}
CORRECTED_ARM = {"key": "corrected", "name": "Corrected", "role": "corrected"}
REFERENCE_ARM = {"key": "reference", "name": "Reference", "role": "reference"}

LOW_DOSE_PROTOCOL = {
    "arms": [
        {"key": "low_dose", "name": "Low dose", "role": "original"},
        {"key": "denoised", "name": "Denoised", "role": "corrected"},
        {"key": "full_dose", "name": "Full dose", "role": "reference"},
    ],
    "series_types": [{"name": "CT", "windows": "abdomen"}],
    "items": [
        OVERALL_QUALITY_ITEM,
        {
            "key": "image_noise",
            "label": "Noise",
            "role": "quality",
            "scale": ["excessive", "above average", "average", "below average", "minimal"],
        },
        SHARPNESS_ITEM | {"help_text": "Judge the edges of small vessels and organs."},
        {"key": "artifacts", "label": "Artifacts", "role": "quality", "scale": ["severe", "moderate", "mild", "none"]},
        CONFIDENCE_ITEM,
        {"key": "acceptable", "label": "Acceptable for diagnosis", "role": "quality", "kind": "yes_no"},
    ],
    "analysis_plan": {
        "baseline": "full_dose",
        "candidate": "denoised",
        "endpoint": "mean_score",
        "primary_item": "overall_quality",
        "margin": 0.5,
    },
}
DETECTION_PROTOCOL = {
    "arms": [{"key": "standard", "name": "Standard"}, {"key": "new", "name": "New"}],
    "series_types": [{"name": "CT", "windows": "abdomen"}],
    "items": [
        {
            "key": "lesions",
            "label": "Lesions",
            "role": "lesion",
            "kind": "marks",
            "scale": LOW_TO_HIGH_SCALE,
            "help_text": "Mark the centre of each lesion, and rate your confidence in it.",
        },
        CONFIDENCE_ITEM,
    ],
    "analysis_plan": {"baseline": "standard", "candidate": "new", "endpoint": "wafroc", "cut": 1},
}
AIDED_PROTOCOL = {
    "arms": [
        {"key": "unaided", "name": "Unaided"},
        {"key": "aided", "name": "Aided", "overlay": "sequential", "images_from": "unaided"},
    ],
    "series_types": [{"name": "CT", "windows": "chest"}],
    "items": [{"key": "nodule", "label": "Pulmonary nodule", "role": "lesion", "scale": PRESENCE_SCALE}],
    "analysis_plan": {"baseline": "unaided", "candidate": "aided", "endpoint": "auc", "primary_item": "nodule"},
}
RANKING_PROTOCOL = {
    "arms": [
        {"key": key, "name": name, "side_by_side": True}
        for key, name in [("fbp", "FBP"), ("hybrid", "Hybrid IR"), ("mbir", "Model-based IR"), ("dlr", "Deep learning")]
    ],
    "series_types": [{"name": "CT", "windows": "abdomen"}],
    "items": [{"key": "overall_rank", "label": "Overall quality", "role": "preference", "kind": "ranking"}],
    "analysis_plan": {
        "baseline": "fbp",
        "comparison": "each_with_baseline",
        "endpoint": "mean_rank",
        "primary_item": "overall_rank",
    },
}

DEFAULT_TEMPLATE = "portable-ct"
# Maps a template's key to (description, protocol).
TEMPLATES: dict[str, tuple[str, dict[str, Any]]] = {
    DEFAULT_TEMPLATE: (
        "Portable head CT, as in the paper: motion, corrected and reference arms; 4 quality and 8 lesion items; "
        "3 reading sessions; 14 days of washout",
        {"arms": [MOTION_ARM, CORRECTED_ARM, REFERENCE_ARM], "items": QUALITY_ITEMS + LESION_ITEMS},
    ),
    "side-by-side-ct": (
        "Head CT side by side: motion and corrected arms, with a blinded preference question",
        {"arms": [arm | {"side_by_side": True} for arm in (MOTION_ARM, CORRECTED_ARM)], "items": [PREFERENCE_ITEM]},
    ),
    "fetal-mri": (
        "Fetal MRI: original and corrected arms, with no reference; 4 quality items; 2 reading sessions",
        {"modality": "MR", "arms": [ORIGINAL_ARM, CORRECTED_ARM], "items": QUALITY_ITEMS},
    ),
    "low-dose-ct": (
        "Low-dose abdominal CT: low-dose, denoised and full-dose arms; 6 quality items; tests whether denoised is "
        "non-inferior to full dose",
        LOW_DOSE_PROTOCOL,
    ),
    "lesion-detection": (
        "Lesion detection: standard and new arms; readers mark and rate each lesion; compares the wAFROC area",
        DETECTION_PROTOCOL,
    ),
    "ai-aided": (
        "AI-aided reading: each chest CT is read unaided, and then with the AI's overlay; compares AUC",
        AIDED_PROTOCOL,
    ),
    "reconstruction-ranking": (
        "Ranking of reconstructions: 4 arms on one screen, in a balanced random layout; compares each with FBP",
        RANKING_PROTOCOL,
    ),
}


def build_protocol(template_key: str, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return a template's protocol with `overrides`. Its plan is omitted if they replace the arms or items it names."""
    template = dict(TEMPLATES[template_key][1])
    if overrides.keys() & {"arms", "items"}:
        template.pop("analysis_plan", None)
    return template | overrides
