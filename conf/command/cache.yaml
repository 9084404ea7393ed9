_target_: densefeed.commands.cache.ManageCache
action: fill  # or list, or clear
