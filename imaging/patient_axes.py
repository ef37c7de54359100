"""The anatomical planes by patient axis. Every command loads this module, so it must not import numpy."""

# The patient axis that is normal to each plane.
NORMAL_AXES = {"sagittal": 0, "coronal": 1, "axial": 2}
