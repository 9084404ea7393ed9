# How a model sees each image in validation and prediction. With all null, it sees it once, whole.
window: null          # [height,width] of a sliding window
stride: null          # null is 2/3 of the window
scales: null          # ratios to the batch's size, such as [0.5,1,1.5]
flip: null            # true adds each view's mirror image
align_corners: null   # for resizing the model's output
