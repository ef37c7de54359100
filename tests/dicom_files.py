"""Small DICOM series, built element by element so that they are independent of the product's DICOM writer."""

import nibabel
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

AXIAL = (1, 0, 0, 0, 1, 0)
ROWS, COLUMNS = 12, 16


def make_head_voxels(slice_count=6, seed=0):
    """Return int16 HU values of shape (slice_count, ROWS, COLUMNS): random tissue inside a border of air."""
    voxels = np.full((slice_count, ROWS, COLUMNS), -1000, np.int16)
    voxels[:, 2:-2, 2:-2] = np.random.default_rng(seed).integers(-100, 1500, (slice_count, ROWS - 4, COLUMNS - 4))
    return voxels


def make_ct_slices(voxels=None, *, positions=None, orientation=AXIAL, **elements):
    """Return one dataset per slice, stored as uint16 with intercept -1024. Default `positions` are 2.5 mm apart."""
    voxels = make_head_voxels() if voxels is None else voxels
    if positions is None:
        positions = [(-10, -20, 30 + 2.5 * index) for index in range(len(voxels))]
    shared_elements = {
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientID": "P1",
        "PatientName": "Test^Patient",
        "StudyDate": "20240310",
        "StudyInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": uid.generate_uid(),
        "FrameOfReferenceUID": uid.generate_uid(),
        "SeriesNumber": 2,
        "ImageOrientationPatient": [round(float(value), 6) for value in orientation],
        "PixelSpacing": [0.5, 0.75],
        "SliceThickness": 2.5,
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
    }
    datasets = []
    for index, (plane, position) in enumerate(zip(voxels, positions, strict=True)):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.SpecificCharacterSet = "ISO_IR 100"
        dataset.SOPInstanceUID = uid.generate_uid()
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = [round(float(value), 4) for value in position]
        set_pixel_data(dataset, (plane + 1024).astype(np.uint16))
        dataset.update(shared_elements | elements)
        datasets.append(dataset)
    return datasets


def make_radiograph(pixels, photometric_interpretation="MONOCHROME2", **elements):
    """Return a mammogram of uint16 `pixels`, with no patient position and only the detector's pixel spacing."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.SOPInstanceUID = (
        uid.DigitalMammographyXRayImageStorageForPresentation,
        uid.generate_uid(),
    )
    dataset.set_pixel_data(pixels.astype(np.uint16), photometric_interpretation, 16, generate_instance_uid=False)
    dataset.update({"Modality": "MG", "PatientID": "P1", "ImagerPixelSpacing": [0.1, 0.1]} | elements)
    return dataset


def set_pixel_data(dataset, stored_values):
    dataset.set_pixel_data(stored_values, "MONOCHROME2", 16, generate_instance_uid=False)


def save_datasets(datasets, directory, name_template="{}.dcm"):
    directory.mkdir(parents=True, exist_ok=True)
    for index, dataset in enumerate(datasets):
        dataset.save_as(directory / name_template.format(index), enforce_file_format=True)
    return directory


def compute_slice_positions(volume):
    return volume.affine[:3, 3] + np.outer(volume.slice_coordinates, volume.affine[:3, 2])


def save_scan(directory, seed, patient="P1", **elements):
    """Write a CT series with the voxels of `make_head_voxels(seed=seed)`, and return `directory`."""
    return save_datasets(
        make_ct_slices(make_head_voxels(seed=seed), PatientID=patient, **elements), directory, f"{seed}-{{}}.dcm"
    )


def save_nifti(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(make_head_voxels(seed=seed).T, np.diag([-0.75, -0.5, 2.5, 1])), path)
    return path


def make_exam_slices(seed, patient, station, day, time="120000", **elements):
    """Return the datasets of a scan on `day` of March 2024. The scanner model is `station` without trailing digits."""
    scanner_elements = {"StationName": station, "ManufacturerModelName": station.rstrip("0123456789")}
    timing_elements = {"StudyDate": f"202403{day:02}", "StudyTime": time}
    return make_ct_slices(
        make_head_voxels(seed=seed), PatientID=patient, **scanner_elements | timing_elements | elements
    )
