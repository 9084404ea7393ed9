_target_: densefeed.commands.benchmark.Benchmark
seconds: 3  # for each number of workers
