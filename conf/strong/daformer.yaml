# One view with DAFormer's colour and blur. Its mixing needs the model, so the training step does it.
defaults: [unimatch, _self_]
_option_: {name: daformer}
views: 1
steps:
  color: {brightness: 0.2, contrast: 0.2, saturation: 0.2, hue: 0.2}
  gray: {p: 0.0}
  blur: {sigma: [0.15, 1.15]}
cutmix: {p: 0.0}
