# The paper's baseline: VGG16, Faster R-CNN's original anchors, and no transfer.
_base_ = ["faster_rcnn_condense_paper.py"]

model = dict(
    backbone=dict(_delete_=True, type="VGG16"),
    neck=None,
    rpn_head=dict(anchor_generator=dict(strides=[16], shapes="original")),
    roi_head=dict(bbox_roi_extractor=dict(featmap_strides=[16])),
)
optim_wrapper = dict(optimizer=dict(lr=1e-4))
