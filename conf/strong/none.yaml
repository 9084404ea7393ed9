_option_: {name: none}
_target_: null
views: null  # ignored, as are the rest, so that a sweep can have a baseline
steps:
  color: {p: null, brightness: null, contrast: null, saturation: null, hue: null, asymmetric_p: null}
  erase: {p: null, count: null, side: null}
  gray: {p: null}
  blur: {p: null, sigma: null}
cutmix: {p: null, area: null, aspect: null}
same_image: null
edit_padding: null
