"""Our decoders, as functions of a path."""

import functools

from densefeed.formats import flow, images, kitti, masks, points
from densefeed.storage.folder import read_file
from densefeed.storage.text import decode_lines


def of_path(decode):
    @functools.wraps(decode)
    def read(path, *arguments):
        return decode(read_file(path), path, *arguments)

    return read


read_binary_mask = of_path(images.decode_binary_mask)
read_box_file = of_path(points.decode_box_file)
read_camera = of_path(kitti.decode_camera)
read_cloud = of_path(points.decode_cloud)
read_depth = of_path(images.decode_depth)
read_image = of_path(images.decode_image)
read_image_size = of_path(kitti.decode_image_size)
read_labels = of_path(kitti.decode_labels)
read_lines = of_path(decode_lines)
read_marked_flow = of_path(flow.decode_flow)
read_mask = of_path(masks.decode_mask)
read_orientation = of_path(images.decode_orientation)
read_plane = of_path(kitti.decode_plane)
read_point_ids = of_path(points.decode_point_ids)
read_upright = of_path(images.decode_upright)
