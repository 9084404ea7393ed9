site_name: densefeed
strict: true
use_directory_urls: false  # so that the site also opens from a folder
theme:
  name: readthedocs
  highlightjs: false  # it would come from another site
extra_css: [site.css]
hooks: [docs/generated_pages.py]
exclude_docs: |
  /*.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true

nav:
  - index.md
  - Tutorial: tutorial.md
  - How to:
      - Bring your data:
          - own-data.md
          - image-files.md
          - rasters.md
          - footage.md
          - point-clouds.md
          - storage.md
          - checking.md
          - caching.md
          - workers.md
      - Choose what trains:
          - augmentation.md
          - semi-supervised.md
          - less-data.md
      - Get a number:
          - training.md
          - studies.md
          - comparing.md
          - predictions.md
          - scoring.md
      - notebooks.md
      - integrations.md
      - extending.md
      - Move from another project:
          - moving-from-raft.md
          - moving-from-mmseg.md
          - moving-from-second.md
  - Reference:
      - settings.md
      - options.md
      - api.md
      - batches.md
      - datasets.md
      - gallery.md
      - segmentation.md
      - lidar.md
      - lidar-targets.md
      - nuscenes.md
      - light-curtains.md
      - CHANGELOG.md
  - How it works:
      - architecture.md
      - performance.md
      - CONTRIBUTING.md
