_target_: densefeed.commands.inspect.Inspect
samples: 4      # rows of the preview
epoch: 0
position: null  # replay this training sample alone; or give its id
id: null
bands: null     # the channels that the preview shows, such as [3,0,1]
