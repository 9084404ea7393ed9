# Arguments of Lightning's WandbLogger. Add any other with a plus: +logger.entity=lab
_option_: {name: wandb}
project: densefeed
offline: false
