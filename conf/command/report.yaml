_target_: densefeed.commands.report.Report
runs: []  # the folders of sweeps or of single runs
