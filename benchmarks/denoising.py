"""Measure the gain in peak signal-to-noise ratio (PSNR) from wavelet denoising, on slices with added Rician noise.

python benchmarks/denoising.py CASES.csv denoising.png
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from liver_mri.io.image import read_image
from liver_mri.io.source import read_source
from liver_mri.spatial.orientation import get_axial_array
from liver_mri_core.intensity import normalize_intensity
from mmdet_ext.datasets.transforms.denoising import denoise_image

NOISE_SIGMAS = (0.03, 0.06, 0.1)  # fractions of the volume's 99th percentile
FIGURE_SIGMA = 0.06
FIGURE_SLICE_INDEX = 5


def read_slices(case_table: Path) -> list[np.ndarray]:
    """Return every fourth axial slice of each study's first channel, normalized by volume."""
    source = read_source(case_table)
    slices: list[np.ndarray] = []
    for study in source.studies.values():
        volume = get_axial_array(read_image(study.get_channel(source.channels[0])))
        slices.extend(normalize_intensity(volume)[2::4])
    return slices


def add_rician_noise(pixels: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Return the magnitude of `pixels` plus complex Gaussian noise with the standard deviation `sigma`."""
    real_part = pixels + rng.normal(0, sigma, pixels.shape)
    imaginary_part = rng.normal(0, sigma, pixels.shape)
    return np.hypot(real_part, imaginary_part)


def main() -> None:
    """Print the mean PSNR at each noise level, and save one slice as clean, noisy, soft- and hard-thresholded."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case_table", type=Path)
    parser.add_argument("figure_path", type=Path)
    args = parser.parse_args()
    slices = read_slices(args.case_table)
    rng = np.random.default_rng(0)
    for sigma in NOISE_SIGMAS:
        psnr_db = []
        for slice_index, clean in enumerate(slices):
            noisy = add_rician_noise(clean, sigma, rng)
            images = noisy, denoise_image(noisy, mode="soft"), denoise_image(noisy, mode="hard")
            psnr_db.append([peak_signal_noise_ratio(clean.astype(float), image, data_range=1) for image in images])
            if sigma == FIGURE_SIGMA and slice_index == FIGURE_SLICE_INDEX:
                figure = np.hstack([clean, *images]).clip(0, 1)
                Image.fromarray((255 * figure).astype(np.uint8)).save(args.figure_path)
        noisy_db, soft_db, hard_db = np.mean(psnr_db, axis=0)
        gains = f"soft {soft_db - noisy_db:+.1f}, hard {hard_db - noisy_db:+.1f}"
        print(f"noise {sigma:.0%}, {len(slices)} slices: {noisy_db:.1f} dB; {gains}")


if __name__ == "__main__":
    main()
