"""Whether two systems' scores on the same questions really differ."""

import numpy as np

RESAMPLES = 2000


def paired_interval(differences: np.ndarray, images: np.ndarray) -> dict[str, float]:
    """The mean difference in points, with its 95% bootstrap interval.

    Whole images are resampled, since questions about one image are not independent.
    """
    _, image_of = np.unique(images, return_inverse=True)
    sums, counts = np.bincount(image_of, differences), np.bincount(image_of)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    low, high = np.percentile([sums[drawn].sum() / counts[drawn].sum() for drawn in draws], [2.5, 97.5])
    points = {"difference": differences.mean(), "low": low, "high": high}
    return {name: round(100 * float(value), 2) for name, value in points.items()}
