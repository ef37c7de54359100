"""Correlates acquired lines with a prediction of the motion-free image that is moved to trial poses."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.mri.physics.kspace import KSpace, build_taper, compute_phasors, compute_shift_ramps

# The search grid is for a matrix of this size. A larger matrix is searched at this resolution, to bound the time.
REFERENCE_SIDE = 320
MAX_DEGREES, ANGLE_COUNT = 10.0, 51
MAX_SHIFT_PIXELS, SHIFT_COUNT = 13.0, 41
# In cycles per pixel. Above these frequencies the prediction is too poor to help.
MAX_LINE_FREQUENCY, MAX_READOUT_FREQUENCY, READOUT_ROLL_OFF = 0.45, 0.3, 0.15
TAPER_PIXELS = 10
# A line's correlation with a wrong pose has this standard deviation; that with its own pose has about this mean.
NULL_STD, EXPECTED_SCORE = 1.25, 2.5
CANDIDATE_COUNT, MIN_CANDIDATE_SCORE = 6, 14.0


def compute_search_scale(kspace: KSpace) -> float:
    """Return the number of pixels that one pixel of the search grid spans."""
    return max(1.0, max(kspace.shape) / REFERENCE_SIDE)


class LineMatcher:
    """targets: the whitened `lines` of `acquired`, scaled so that a product with a template is a z-score."""

    def __init__(self, kspace: KSpace, acquired: Tensor, prediction: Tensor, lines: Tensor) -> None:
        self.kspace, self.scale = kspace, compute_search_scale(kspace)
        device = acquired.device
        is_in_band = kspace.readout_frequencies.abs() < MAX_READOUT_FREQUENCY / self.scale
        self.readout_frequencies = kspace.readout_frequencies[is_in_band]
        self.line_frequencies = kspace.line_frequencies[lines]
        self.angles = torch.linspace(-MAX_DEGREES, MAX_DEGREES, ANGLE_COUNT, device=device)
        self.shifts = torch.linspace(-MAX_SHIFT_PIXELS, MAX_SHIFT_PIXELS, SHIFT_COUNT, device=device) * self.scale

        # The border of the field does not move with the patient.
        taper = build_taper(acquired, TAPER_PIXELS)
        spectrum = kspace.to_spectrum(acquired * taper)
        whitening = _compute_whitening(spectrum)[lines][:, is_in_band]
        self.weights = whitening * (1 + (self.readout_frequencies * self.scale / READOUT_ROLL_OFF).square()).rsqrt()
        self.prediction_spectrum = kspace.oversample_spectrum(prediction * taper)
        self.rotated_templates = self._rotate_prediction(self.angles, slice(None), is_coarse=True)

        targets = spectrum[lines][:, is_in_band] * whitening
        null_correlations = self._correlate(targets, self.rotated_templates[::3], self.shifts[::2]).abs()
        rayleigh_median = math.sqrt(2 * math.log(2))
        null_std = null_correlations.transpose(0, 1).flatten(1).median(1).values / rayleigh_median
        self.targets = targets * (NULL_STD / (null_std[:, None] + 1e-9))

    def build_templates(self, poses: Tensor) -> Tensor:
        """Return the (poses, lines, readout) whitened lines of the prediction in each pose, each with norm 1."""
        ramps = compute_shift_ramps(poses[:, None], self.line_frequencies, self.readout_frequencies)
        return self._rotate_prediction(poses[:, 0], slice(None)) * ramps

    def search_poses(self, residuals: Tensor) -> Tensor:
        """Return the grid poses that best match a run of consecutive lines of `residuals`."""
        correlations = torch.view_as_real(self._correlate(residuals, self.rotated_templates, self.shifts))
        phasors = torch.view_as_real(compute_phasors(-self.line_frequencies[:, None] * self.shifts)).mT
        # Kadane's maximum subarray of the lines' log-likelihood ratios, for all poses at once.
        run_scores = correlations.new_zeros(ANGLE_COUNT * SHIFT_COUNT, SHIFT_COUNT)
        best_scores = run_scores.clone()
        for line_correlations, line_phasors in zip(correlations.unbind(1), phasors, strict=True):
            run_scores.addmm_(line_correlations.flatten(0, 1), line_phasors, alpha=EXPECTED_SCORE)
            torch.maximum(best_scores, run_scores.sub_(EXPECTED_SCORE**2 / 2).clamp_(min=0), out=best_scores)
        # A few lines fix the phase shift only modulo their period, so the smallest shift is preferred.
        scores, phase_indices = (best_scores - 0.2 * self.shifts.abs() / self.scale).max(1)
        local_maxima = F.max_pool2d(scores.view(1, ANGLE_COUNT, SHIFT_COUNT), 5, 1, 2).flatten()
        peak_scores, indices = (scores * (scores == local_maxima)).topk(CANDIDATE_COUNT)
        indices = indices[peak_scores > MIN_CANDIDATE_SCORE]
        angle_indices, readout_indices = indices // SHIFT_COUNT, indices % SHIFT_COUNT
        return torch.stack(
            [self.angles[angle_indices], self.shifts[readout_indices], self.shifts[phase_indices[indices]]], dim=1
        )

    def refine_pose(self, pose: Tensor, residuals: Tensor, is_included: Tensor) -> Tensor:
        """Return the pose, on a fine grid near `pose`, that best matches the lines `is_included` of `residuals`."""
        offsets = torch.linspace(-1, 1, 17, device=pose.device)
        angles, readout_shifts = pose[0] + 0.45 * offsets[::2], pose[1] + self.scale * offsets
        phase_shifts = torch.linspace(-MAX_SHIFT_PIXELS, MAX_SHIFT_PIXELS, 261, device=pose.device) * self.scale
        templates = self._rotate_prediction(angles, is_included)
        correlations = self._correlate(residuals[is_included], templates, readout_shifts)
        scores = (correlations.mT @ compute_phasors(self.line_frequencies[is_included, None] * phase_shifts)).real
        scores = scores - 0.1 * phase_shifts.abs() / self.scale
        angle_index, readout_index, phase_index = torch.unravel_index(scores.argmax(), scores.shape)
        return torch.stack([angles[angle_index], readout_shifts[readout_index], phase_shifts[phase_index]])

    def _rotate_prediction(self, angles: Tensor, selection: Tensor | slice, *, is_coarse: bool = False) -> Tensor:
        templates = self.weights[selection] * self.kspace.sample_rotated_lines(
            self.prediction_spectrum,
            angles[:, None],
            self.line_frequencies[selection],
            self.readout_frequencies,
            "bilinear" if is_coarse else "bicubic",
        )
        return torch.view_as_complex(F.normalize(torch.view_as_real(templates).flatten(2), dim=2).unflatten(2, (-1, 2)))

    def _correlate(self, targets: Tensor, templates: Tensor, readout_shifts: Tensor) -> Tensor:
        """Return the complex correlations, (angles, lines, readout shifts). A phase shift only rotates them."""
        return (targets * templates.conj()) @ compute_phasors(self.readout_frequencies[:, None] * readout_shifts)


def _compute_whitening(spectrum: Tensor) -> Tensor:
    """Return the reciprocal of the local mean magnitude of `spectrum`."""
    magnitudes = F.pad(torch.fft.fftshift(spectrum.abs(), 1)[None] + 1e-6, (4, 4, 7, 7), mode="replicate")
    return 1 / torch.fft.ifftshift(F.avg_pool2d(F.avg_pool2d(magnitudes, (15, 1), 1), (1, 9), 1)[0], 1)
