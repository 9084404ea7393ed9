# mmsegmentation's "ms+flip". Its ratios are to the file's size, so use it with scale=none.
defaults: [none, _self_]
scales: [0.5, 0.75, 1.0, 1.25, 1.5, 1.75]
flip: true
