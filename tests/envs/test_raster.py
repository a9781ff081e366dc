import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from reverie.simulators.car_racing.raster import paint

coordinate = st.floats(-6, 18) | st.integers(-2, 14).map(float)
point = st.tuples(coordinate, coordinate)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.tuples(point, point, point))
def test_coverage_equals_supersampling_and_the_scratch_plane_ends_clean(corners):
    frame, plane = np.zeros((12, 12, 3), np.uint8), np.zeros((12, 12), np.float32)
    paint(frame, plane, corners, (255.0, 0.0, 0.0))
    y, x = (np.mgrid[: 12 * 32, : 12 * 32] + 0.5) / 32
    edges = zip(corners, corners[1:] + corners[:1], strict=True)
    sides = np.array([(bx - ax) * (y - ay) - (by - ay) * (x - ax) for (ax, ay), (bx, by) in edges])
    inside = (sides > 0).all(axis=0) | (sides < 0).all(axis=0)
    expected = inside.reshape(12, 32, 12, 32).mean(axis=(1, 3))
    np.testing.assert_allclose(frame[..., 0] / 255, expected, atol=0.04)
    assert not plane.any()
