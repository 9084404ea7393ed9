"""A small nuScenes in its own layout: a car drives past objects that keep their velocities."""

import json

import numpy as np
from scipy.spatial.transform import Rotation

START, SCANS_A_FRAME = 1_533_000_000_000_000, 2
OBJECTS = {  # the category, and in the global frame the first centre and the velocity
    "car": ("vehicle.car", (612.0, 1604.0, 0.9), (2.0, -1.0, 0.0)),
    "walker": ("human.pedestrian.adult", (594.0, 1608.0, 0.9), (0.0, 1.0, 0.0)),
    "litter": ("movable_object.debris", (590.0, 1590.0, 0.9), (0.0, 0.0, 0.0)),
}
SIZE, POINTS_A_BOX = (1.8, 4.2, 1.6), 20


def _pose(shift, degrees):
    turn = Rotation.from_euler("z", degrees, degrees=True)
    return {"translation": list(shift), "rotation": turn.as_quat(scalar_first=True).tolist()}


def _into(pose, points):
    turn = Rotation.from_quat(pose["rotation"], scalar_first=True)
    return turn.apply(points - pose["translation"], inverse=True)


def _linked(rows):
    tokens = ["", *(row["token"] for row in rows), ""]
    return [row | {"prev": tokens[n], "next": tokens[n + 2]} for n, row in enumerate(rows)]


def write(root, version="v1.0-mini", scenes=("scene-0061", "scene-0103"), frames=3):
    """Frame k of a scene has the token `<scene>-<k>`. Key frames are half a second apart."""
    mount, rng = _pose((0.94, 0.0, 1.84), -90), np.random.default_rng(0)
    tables = {
        "sensor": [{"token": name, "channel": name} for name in ("CAM_FRONT", "LIDAR_TOP")],
        "calibrated_sensor": [
            {"token": f"on {name}", "sensor_token": name, **mount}
            for name in ("CAM_FRONT", "LIDAR_TOP")
        ],
        "category": [{"token": kind, "name": kind} for kind, *_ in OBJECTS.values()],
        "attribute": [{"token": "moving", "name": "vehicle.moving"}],
        "scene": [{"token": scene, "name": scene} for scene in scenes],
        **{n: [] for n in ("sample", "sample_data", "ego_pose", "instance", "sample_annotation")},
    }
    for lane, scene in enumerate(scenes):
        scans = []
        for number in range((frames - 1) * SCANS_A_FRAME + 1):
            seconds, key = number / 2 / SCANS_A_FRAME, number % SCANS_A_FRAME == 0
            token, time = f"{scene}-scan{number}", START + round(seconds * 1e6)
            ego = _pose((600 + 4 * seconds, 1600.0 - 30 * lane, 0.0), 20 + 10 * seconds)
            frame = f"{scene}-{-(-number // SCANS_A_FRAME)}"
            name = f"{'samples' if key else 'sweeps'}/LIDAR_TOP/{token}.pcd.bin"
            scans.append(
                {"token": token, "sample_token": frame, "ego_pose_token": token, "filename": name}
                | {"calibrated_sensor_token": "on LIDAR_TOP", "timestamp": time}
                | {"is_key_frame": key}
            )
            tables["ego_pose"].append({"token": token, **ego})
            if key:
                tables["sample"].append({"token": frame, "scene_token": scene, "timestamp": time})
                camera = {"token": f"{token}.jpg", "calibrated_sensor_token": "on CAM_FRONT"}
                tables["sample_data"].append(scans[-1] | camera | {"prev": "", "next": ""})
            places = [np.add(ego["translation"], rng.uniform((-30, -30, 0), (30, 30, 0), (200, 3)))]
            for _, centre, velocity in OBJECTS.values():
                spread = rng.uniform(-0.4, 0.4, (POINTS_A_BOX, 3))
                places.append(centre + seconds * np.array(velocity) + spread)
            points = _into(mount, _into(ego, np.concatenate(places)))
            features = rng.integers((100, 0), (256, 32), (len(points), 2))
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            np.column_stack([points, features]).astype("<f4").tofile(root / name)
        tables["sample_data"] += _linked(scans)
        for name, (kind, centre, velocity) in OBJECTS.items():
            tables["instance"].append({"token": f"{scene}-{name}", "category_token": kind})
            boxes = [
                {"token": f"{scene}-{name}{k}", "sample_token": f"{scene}-{k}", "size": SIZE}
                | {"instance_token": f"{scene}-{name}", "num_lidar_pts": POINTS_A_BOX}
                | {"num_radar_pts": 0, "attribute_tokens": ["moving"] * (name == "car")}
                | _pose(centre + k / 2 * np.array(velocity), 30)
                for k in range(frames)
            ]
            tables["sample_annotation"] += _linked(boxes) * (version != "v1.0-test")
    (root / version).mkdir()
    for name, rows in tables.items():
        (root / version / f"{name}.json").write_text(json.dumps(rows, indent=0))
    return root
