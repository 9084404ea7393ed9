name: disk
dir: null     # null is $DENSEFEED_CACHE, or the user's cache folder
max_gb: null  # null is 8 in memory and 100 on disk
