# segmentation_models_pytorch.
_target_: densefeed.models.smp.SmpSegmenter
lr: null
arch: unet                       # or fpn, deeplabv3plus, segformer, ...
encoder: timm/resnet18.a1_in1k   # timm/NAME, or one of smp's own, such as resnet50
weights: imagenet                # the encoder's; null starts afresh
