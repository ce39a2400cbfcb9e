"""Pictures and video are read as a viewer sees them."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageCms

from fmri_decode.errors import UserError
from fmri_decode.io.media import read_picture

RAMP = np.tile(np.linspace(0, 1, 32), (8, 1))
MARKED = np.zeros((32, 64, 3), np.uint8)
MARKED[:8, :16] = 255


def write_clip(path, frame, codec="libx264", pixels="yuv420p", change=lambda stream: None, **metadata):
    with av.open(str(path), "w") as container:
        container.metadata.update(metadata)
        stream = container.add_stream(codec, 4, width=frame.shape[1], height=frame.shape[0], pix_fmt=pixels)
        change(stream)
        for _ in range(4):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgba" if frame.shape[2] == 4 else "rgb24")))
        container.mux(stream.encode())
    return path


def through_ffmpeg(path):
    """The first frame under FFmpeg's own filter for the tagged colours."""
    with av.open(str(path)) as container:
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_buffer(container.streams.video[0]),
            graph.add("scale", "in_color_matrix=bt709:in_range=pc"),
            graph.add("format", "rgb24"),
            graph.add("buffersink"),
        ).configure()
        graph.push(next(container.decode(video=0)))
        return graph.pull().to_ndarray()


@pytest.mark.parametrize(
    ("name", "white", "dtype"),
    [
        ("a.tif", 1, np.float32),
        ("a.tif", 255, np.float32),
        ("a.tif", 65535, np.int32),
        ("a.tif", 2**31 - 1, np.int32),
        ("a.pgm", 65535, np.uint16),
        ("a.png", 65535, np.uint16),
    ],
)
def test_deep_grey_pictures(tmp_path, name, white, dtype):
    Image.fromarray((RAMP * white).astype(dtype)).save(tmp_path / name)
    np.testing.assert_allclose(np.asarray(read_picture(tmp_path / name))[..., 0], RAMP * 255, atol=1.1)


def test_values_with_no_black_and_white_are_refused(tmp_path):
    Image.fromarray(np.float32(4 * RAMP - 2)).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match="black and white"):
        read_picture(tmp_path / "a.tif")


def test_a_colour_profile_is_applied(tmp_path):
    # sRGB's own profile, renamed and with its red and blue primaries exchanged.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    Image.new("RGB", (4, 4), (255, 0, 0)).save(tmp_path / "a.png", icc_profile=profile)
    np.testing.assert_allclose(read_picture(tmp_path / "a.png").getpixel((0, 0)), (0, 0, 255), atol=2)


@pytest.mark.parametrize("quarters", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_turned_or_mirrored_video(tmp_path, quarters, is_mirrored):
    path = write_clip(
        tmp_path / "a.mp4", MARKED, change=lambda s: s.set_display_rotation(90 * quarters, hflip=is_mirrored)
    )
    turned = np.rot90(MARKED, quarters)
    np.testing.assert_allclose(read_picture(path), turned[:, ::-1] if is_mirrored else turned, atol=40)


def test_pixels_that_are_not_square(tmp_path):
    path = write_clip(
        tmp_path / "a.mp4", MARKED, change=lambda s: setattr(s.codec_context, "sample_aspect_ratio", Fraction(3, 2))
    )
    assert read_picture(path).size == (96, 32)


def test_transparent_video_is_shown_on_grey(tmp_path):
    picture = read_picture(write_clip(tmp_path / "a.mov", MARKED[..., [0, 0, 0, 0]].copy(), "png", "rgba"))
    assert (picture.getpixel((0, 0)), picture.getpixel((40, 20))) == ((255, 255, 255), (128, 128, 128))


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv420p10le"])
def test_tagged_colours_and_ten_bits(tmp_path, pixels):
    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, 2

    path = write_clip(tmp_path / "a.mp4", np.full((32, 32, 3), (200, 40, 60), np.uint8), pixels=pixels, change=tag)
    np.testing.assert_allclose(read_picture(path), through_ffmpeg(path), atol=3)


def test_a_title_that_is_not_utf8(tmp_path):
    path = write_clip(tmp_path / "a.avi", MARKED, "mpeg4", title="cafe!")
    path.write_bytes(path.read_bytes().replace(b"cafe!", b"caf\xe9!"))
    assert read_picture(path).size == (64, 32)
