"""The DataModules: one for each dataset, a base for each task, and mixtures."""

from densefeed.datamodules.base import DataModule
from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.datasets.flying_chairs import FlyingChairsDataModule
from densefeed.datamodules.flow.datasets.flying_chairs2 import FlyingChairs2DataModule
from densefeed.datamodules.flow.datasets.flying_things3d import FlyingThings3DDataModule
from densefeed.datamodules.flow.datasets.folder import FlowFolderDataModule
from densefeed.datamodules.flow.datasets.hd1k import HD1KDataModule
from densefeed.datamodules.flow.datasets.kitti import (
    KittiFlow2012DataModule,
    KittiFlow2015DataModule,
)
from densefeed.datamodules.flow.datasets.middlebury import MiddleburyDataModule
from densefeed.datamodules.flow.datasets.sintel import SintelDataModule
from densefeed.datamodules.flow.datasets.spring import SpringDataModule
from densefeed.datamodules.flow.datasets.synthetic import SyntheticFlowDataModule
from densefeed.datamodules.flow.datasets.tartanair import TartanAirDataModule
from densefeed.datamodules.flow.datasets.virtual_kitti2 import VirtualKitti2DataModule
from densefeed.datamodules.flow.reader import FlowReader
from densefeed.datamodules.image import ImageDataModule
from densefeed.datamodules.image_pipeline import ImagePipeline
from densefeed.datamodules.labels.classes import Classes
from densefeed.datamodules.lidar.base import LidarDataModule
from densefeed.datamodules.lidar.datasets.folder import LidarFolderDataModule
from densefeed.datamodules.lidar.datasets.kitti_object import KittiObjectDataModule
from densefeed.datamodules.lidar.datasets.nuscenes import NuScenesDataModule
from densefeed.datamodules.lidar.datasets.nuscenes_lidarseg import NuScenesLidarsegDataModule
from densefeed.datamodules.lidar.datasets.semantic_kitti import SemanticKittiDataModule
from densefeed.datamodules.lidar.datasets.synthetic import SyntheticLidarDataModule
from densefeed.datamodules.lidar.reader import LidarReader
from densefeed.datamodules.mix import MixDataModule, Part
from densefeed.datamodules.preprocessor import Preprocessor
from densefeed.datamodules.replay import Replay
from densefeed.datamodules.scoring.base import Scorer
from densefeed.datamodules.scoring.callbacks import PredictionWriter, SourceScores
from densefeed.datamodules.segmentation.base import SegmentationDataModule
from densefeed.datamodules.segmentation.batchnorm import reestimate_batchnorm
from densefeed.datamodules.segmentation.datasets.ade20k import Ade20kDataModule
from densefeed.datamodules.segmentation.datasets.bdd100k import Bdd100kDataModule
from densefeed.datamodules.segmentation.datasets.cityscapes import CityscapesDataModule
from densefeed.datamodules.segmentation.datasets.coco_stuff import CocoStuffDataModule
from densefeed.datamodules.segmentation.datasets.folder import SegmentationFolderDataModule
from densefeed.datamodules.segmentation.datasets.gta5 import Gta5DataModule
from densefeed.datamodules.segmentation.datasets.loveda import LoveDaDataModule
from densefeed.datamodules.segmentation.datasets.mapillary import MapillaryDataModule
from densefeed.datamodules.segmentation.datasets.pascal_context import PascalContextDataModule
from densefeed.datamodules.segmentation.datasets.sift_flow import SiftFlowDataModule
from densefeed.datamodules.segmentation.datasets.synthetic import SyntheticSegmentationDataModule
from densefeed.datamodules.segmentation.datasets.voc import (
    SbdDataModule,
    Voc2012DataModule,
    VocAugDataModule,
)
from densefeed.datamodules.segmentation.reader import SegmentationReader
from densefeed.datamodules.task import Task
from densefeed.loading.files import Role
from densefeed.reader import Reader
from densefeed.samples import ImageSample, Record
from densefeed.storage.tree import Tree

# Each folder class inherits from its task's base class, which therefore cannot import it.
FlowDataModule.folder_class = FlowFolderDataModule
LidarDataModule.folder_class = LidarFolderDataModule
SegmentationDataModule.folder_class = SegmentationFolderDataModule

__all__ = [
    "Ade20kDataModule",
    "Bdd100kDataModule",
    "CityscapesDataModule",
    "Classes",
    "CocoStuffDataModule",
    "DataModule",
    "FlowDataModule",
    "FlowFolderDataModule",
    "FlowReader",
    "FlyingChairs2DataModule",
    "FlyingChairsDataModule",
    "FlyingThings3DDataModule",
    "Gta5DataModule",
    "HD1KDataModule",
    "ImageDataModule",
    "ImagePipeline",
    "ImageSample",
    "KittiFlow2012DataModule",
    "KittiFlow2015DataModule",
    "KittiObjectDataModule",
    "LidarDataModule",
    "LidarFolderDataModule",
    "LidarReader",
    "LoveDaDataModule",
    "MapillaryDataModule",
    "MiddleburyDataModule",
    "MixDataModule",
    "NuScenesDataModule",
    "NuScenesLidarsegDataModule",
    "Part",
    "PascalContextDataModule",
    "PredictionWriter",
    "Preprocessor",
    "Reader",
    "Record",
    "Replay",
    "Role",
    "SbdDataModule",
    "Scorer",
    "SegmentationDataModule",
    "SegmentationFolderDataModule",
    "SegmentationReader",
    "SemanticKittiDataModule",
    "SiftFlowDataModule",
    "SintelDataModule",
    "SourceScores",
    "SpringDataModule",
    "SyntheticFlowDataModule",
    "SyntheticLidarDataModule",
    "SyntheticSegmentationDataModule",
    "TartanAirDataModule",
    "Task",
    "Tree",
    "VirtualKitti2DataModule",
    "Voc2012DataModule",
    "VocAugDataModule",
    "reestimate_batchnorm",
]
