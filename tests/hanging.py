"""Designs with several series types or aided arms, and overlay files for them."""

import nibabel
import numpy as np
from django.core.files.uploadedfile import SimpleUploadedFile

from readerstudy.cases.case_tables import store
from readerstudy.cases.case_tables.columns import HISTORY
from readerstudy.core import audit

ITEMS = [{"key": "nodule", "label": "Nodule", "role": "lesion", "kind": "yes_no"}]
DOSE_ARMS = [{"key": "full", "name": "Fulldose"}, {"key": "low", "name": "Lowdose"}]
SERIES_TYPES = [
    {"name": "Soft kernel", "windows": "abdomen"},
    {"name": "Sharp kernel", "windows": "chest"},
    {"name": "Prior", "windows": "abdomen", "common": True},
]


def build_aided_arms(overlay):
    aided_arm = {"key": "aided", "name": "With AI", "overlay": overlay, "images_from": "unaided"}
    return [{"key": "unaided", "name": "Without AI"}, aided_arm]


def save_histories(study, histories):
    with store.record_change(study, None, audit.Action.CASE_TABLE_UPLOADED):
        store.save_values(study, {HISTORY: histories})


def make_table_file(text):
    return SimpleUploadedFile("findings.csv", text.encode())


def make_mask_file(name, voxels, lps_affine):
    image = nibabel.Nifti1Image(voxels.T.astype(np.uint8), np.diag([-1, -1, 1, 1]) @ lps_affine)
    return SimpleUploadedFile(name, image.to_bytes())
