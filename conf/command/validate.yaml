_target_: densefeed.commands.validate.Validate
source_scores: null   # log val/source/...: null where the model allows, true or else fail, or false
