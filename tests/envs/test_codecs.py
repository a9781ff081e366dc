import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from reverie import InputError
from reverie.nets.distributions import choose
from reverie.spaces.actions import ActionCodec
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.observations import ObservationCodec
from reverie.spaces.space_trees import describe, rebuild
from reverie.storage import files
from reverie.storage.formats import Format

ACTION_SPACES = [
    spaces.Box(np.float32([-1, 0, 10]), np.float32([1, 0.3, 1000])),
    spaces.Box(np.float32([-np.inf, 2, -np.inf]), np.float32([np.inf, np.inf, -30])),
    spaces.Box(0.1, 0.7, (2, 2), np.float64),
    spaces.Box(-3, 3, (2,), np.int32),
    spaces.Box(0, 1, (), np.float32),
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[0, 1], [-1, 5]], dtype=np.int32),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
]
NESTED = spaces.Dict(
    eye=spaces.Box(0, 255, (20, 30), np.uint8),
    body=spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(-5, 5, (2,))]),
)


def encode(space, observation, **settings):
    codec = ObservationCodec(space, ObservationSettings(**settings))
    return {name: rows[0] for name, rows in codec.encode([observation]).items()}


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_every_action_lies_in_the_space_with_its_dtype(space):
    codec = ActionCodec(space)
    scales = np.logspace(-2, 4, 200)[:, None]
    outputs = scales * np.random.default_rng(0).normal(size=(200, codec.layout.size))
    actions = codec.decode(np.asarray(choose(codec.layout, jnp.asarray(outputs))))
    assert actions.dtype == space.dtype
    assert all(space.contains(np.asarray(action)) for action in actions)
    again = codec.decode(codec.encode(list(actions)))
    np.testing.assert_allclose(again, actions, rtol=1e-4, atol=1e-5)
    if isinstance(space, spaces.Discrete):
        assert set(actions) == {-2, -1, 0, 1}


def test_a_lopsided_box_is_spanned():
    actions = ActionCodec(ACTION_SPACES[0]).decode(np.float32([[-1, -1, -1], [0, 0, 0], [1, 1, 1]]))
    np.testing.assert_allclose(actions, [[-1, 0, 10], [0, 0.15, 505], [1, 0.3, 1000]], rtol=1e-6)


@pytest.mark.parametrize("space", [*ACTION_SPACES, NESTED], ids=str)
def test_spaces_survive_a_file(space, tmp_path):
    kind = Format("test", 1)
    (tmp_path / "space").write_bytes(files.pack(kind, describe(space)))
    assert rebuild(files.unpack(kind, tmp_path / "space")) == space


def test_one_picture_looks_the_same_in_every_layout():
    small = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    large = small.repeat(2, axis=0).repeat(3, axis=1)
    layouts = [
        (spaces.Box(0, 255, small.shape, np.uint8), small),
        (spaces.Box(0, 255, large.shape, np.uint8), large),
        (spaces.Box(0, 255, (3, 16, 24), np.uint8), large.transpose(2, 0, 1)),
        (spaces.Box(0, 255, (1, 16, 24, 3), np.uint8), large[None]),
        (spaces.Box(-1, 1, large.shape), np.float32(large / 127.5 - 1)),
    ]
    for space, picture in layouts:
        np.testing.assert_array_equal(encode(space, picture, size=8)["image"], small)


def test_crop_grey_and_masks():
    picture = np.zeros((16, 16, 3), np.uint8)
    picture[8:, :, 1] = 100
    space = spaces.Box(0, 255, picture.shape, np.uint8)
    seen = encode(space, picture, size=4, crop=(0.5, 0, 1, 1), grey=True, masks=[(0, 0, 1, 0.25)])
    np.testing.assert_array_equal(seen["image"][..., 0], [[0, 59, 59, 59]] * 4)


def test_masking_leaves_the_callers_frame_alone():
    picture = np.full((8, 8, 3), 9, np.uint8)
    codec = ObservationCodec(
        spaces.Box(0, 255, (8, 8, 3), np.uint8), ObservationSettings(size=8, masks=[(0, 0, 1, 1)])
    )
    assert not codec.encode(picture[None])["image"].any()
    assert picture.all()


def test_nested_observations_become_an_image_and_a_vector():
    seen = encode(NESTED, {"eye": np.full((20, 30), 7, np.uint8), "body": (3, [0.5, -2])}, size=8)
    np.testing.assert_array_equal(seen["image"], np.full((8, 8, 1), 7))
    np.testing.assert_array_equal(seen["vector"], [0, 0, 1, 0.5, -2])


def test_unusable_spaces_are_refused_by_name():
    with pytest.raises(InputError, match=r"\['mission'\] is a Text space"):
        ObservationCodec(spaces.Dict(mission=spaces.Text(5)), ObservationSettings())
    with pytest.raises(InputError, match="action space is a Text"):
        ActionCodec(spaces.Text(5))
