from tests.support.lidar_fixtures import own_streets, real_kitti, streets  # noqa: F401
