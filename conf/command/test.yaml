_target_: densefeed.commands.test.Test
runs: []  # the folders of sweeps or of single runs; if empty, ckpt_path is tested
source_scores: null   # log test/source/...: null where the model allows, true or else fail, or false
