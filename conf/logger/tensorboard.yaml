# Arguments of Lightning's TensorBoardLogger. Add any other with a plus.
_option_: {name: tensorboard}
