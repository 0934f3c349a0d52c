"""The sizes at which timm's networks are run."""

import pytest
import torch

from duoscope.errors import DuoscopeError
from duoscope.networks.pretrained import create_untrained, input_side, resize_input

DINOV2 = "vit_small_patch14_dinov2.lvd142m"


def shallow_dinov2():
    return create_untrained(DINOV2, num_classes=0, depth=1).eval()


def test_dinov2_reads_224_pixels_unless_told_otherwise():
    network = shallow_dinov2()
    assert [input_side(network, wanted) for wanted in (None, 112, 518)] == [224, 112, 518]


def test_a_size_that_would_leave_pixels_unseen_is_refused():
    with pytest.raises(DuoscopeError, match="multiple of 14, as 154"):
        input_side(shallow_dinov2(), 160)


def test_a_resized_transformer_answers_as_timms_own_interpolation_does():
    resized = shallow_dinov2()
    reference = create_untrained(DINOV2, num_classes=0, depth=1, dynamic_img_size=True).eval()
    reference.load_state_dict(resized.state_dict())
    resize_input(resized, 28, 56)
    images = torch.randn(2, 3, 28, 56)
    torch.testing.assert_close(resized(images), reference(images))
